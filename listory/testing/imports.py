"""Importing Listory's `pipeline` package in a project that has one of its own."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

_NAME = "pipeline"
_OURS = Path(__file__).parents[2] / _NAME / "__init__.py"


@contextmanager
def listorys_pipeline() -> Iterator[None]:
    """Make the name mean Listory's package within the block, and the project's again after it."""
    found = importlib.util.find_spec(_NAME)
    if found and found.origin and Path(found.origin).resolve() == _OURS.resolve():
        yield
        return
    theirs = _take_modules()
    try:
        spec = importlib.util.spec_from_file_location(_NAME, _OURS)
        assert spec and spec.loader
        sys.modules[_NAME] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_NAME])
        yield
    finally:
        _take_modules()
        sys.modules.update(theirs)


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == _NAME]
    return {name: sys.modules.pop(name) for name in names}
