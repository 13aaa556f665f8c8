"""Putting a folder's commits on the disk, which deltalake leaves to the operating system."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def sync_commits(folder: Path, versions: Iterable[int]) -> None:
    """Offsets are committed next, so a power cut must not take these files."""
    log = folder / "_delta_log"
    for version in versions:
        with suppress(FileNotFoundError):  # A compaction has replaced it, and synced its own.
            commit = log / f"{version:020}.json"
            for action in map(json.loads, commit.read_text().splitlines()):
                if "add" in action:
                    sync(folder / action["add"]["path"])
            sync(commit)
    if os.name == "posix":
        sync(folder)
        sync(log)


def sync(path: Path) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
