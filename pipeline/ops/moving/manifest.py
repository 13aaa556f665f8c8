"""A dump's manifest, which says what it holds and whether it is whole."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import msgspec

from listory.core.errors import InvalidInput
from pipeline.ops.moving.header import Header

NAME = "manifest.json"
DUMP_FORMAT = 2
PARTIAL = ".partial"  # A file's name ends with this while it is being written.


class DataFile(msgspec.Struct):
    """One Parquet file in the dump's folder."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]+-[0-9]+-[0-9]+\.parquet\Z")]
    table: Literal["list_items", "scalar_values", "removal_markers", "closed_letters"]
    rows: int
    sha256: str


class Manifest(msgspec.Struct):
    """It is replaced whenever a file is complete, so that a dump can be resumed."""

    dump_format: int
    id: str
    header: Header
    is_finished: bool = False
    files: list[DataFile] = []
    cursors: dict[str, str | None] = {}  # A table's segment has None once it is done.


def dump_format_for(header: Header) -> int:
    """Releases that read only dump format 1 would load a feature without its identity."""
    return DUMP_FORMAT if header.store_format > 2 else 1


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    if not path.exists():
        raise InvalidInput(f"{folder} is not a dump, as it has no {NAME}")
    try:
        content = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
        if isinstance(version := content.get("dump_format"), int) and version > DUMP_FORMAT:
            raise InvalidInput(
                f"{folder} has dump format {version}, but this Listory reads only up to "
                f"{DUMP_FORMAT}; upgrade Listory"
            )
        if content.pop("sha256", None) != _checksum(content):
            raise InvalidInput(f"{path} is damaged or was edited, as its checksum does not match")
        return msgspec.convert(content, Manifest)
    except InvalidInput:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidInput(f"{path} is damaged ({error})") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = msgspec.to_builtins(manifest)
    with new_file(folder / NAME) as file:
        file.write(json.dumps(content | {"sha256": _checksum(content)}, indent=1).encode())


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(folder: Path, file: DataFile) -> bool:
    path = folder / file.name
    return path.is_file() and sha256_of(path) == file.sha256


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """Only its owner can read it, and it gets its name only once it is whole and on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    partial.unlink(missing_ok=True)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _checksum(content: dict[str, Any]) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
