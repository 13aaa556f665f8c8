"""Paths into an event, such as `cards[].story_id`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from listory.core.text import safe_repr

EACH = "[]"  # In a path, this stands for every element of an array.
TYPE = "$type"  # At the end of a path, this gives the name of a record type or union branch.

_STEP = r"[^.\[\]$]+(\[\])*"
_PATH = re.compile(rf"({_STEP}\.)*({_STEP}|\$type)")


def checked_path(path: str) -> str:
    if not _PATH.fullmatch(path):
        raise ValueError(f"{safe_repr(path)} is not a path such as user.id or cards[].story_id")
    return path


def array_of(path: str) -> str:
    """The path up to its innermost array, or "" if it enters none."""
    head, each, _ = path.rpartition(EACH)
    return head + each


FieldPath = Annotated[str, AfterValidator(checked_path)]
