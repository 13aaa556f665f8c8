"""The pytest plugin, which gives tests a `listory.testing.Sandbox` (docs/test-kit.md).

pytest loads it in every project that has Listory installed. So it stands outside the `listory`
package, and imports that only for a test that asks for the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from listory.testing import Sandbox

_OPTION, _MARKER = "listory_config", "listory"


def pytest_addoption(parser: "pytest.Parser") -> None:
    about = "the file that listory_sandbox reads, relative to the rootdir"
    parser.addini(_OPTION, about, default="listory.toml")


def pytest_configure(config: "pytest.Config") -> None:
    about = f"{_MARKER}(path, now=, tick=, schemas=): the arguments of listory_sandbox"
    config.addinivalue_line("markers", about)


@pytest.fixture
def listory_sandbox(request: "pytest.FixtureRequest") -> Iterator["Sandbox"]:
    """A new, empty listory.testing.Sandbox, with a producer, a client and a clock."""
    from listory import ListoryError
    from listory.testing import Sandbox

    options = _options(request)
    file = request.config.rootpath / options.pop("path")
    if not file.exists():
        pytest.fail(
            f"listory_sandbox needs a listory.toml, and there is no {file}; name yours with the "
            f'ini option {_OPTION}, or with @pytest.mark.{_MARKER}("path/to/listory.toml")',
            pytrace=False,
        )
    try:
        sandbox = Sandbox(file, **options)
    except ListoryError as error:
        raise pytest.fail.Exception(f"listory_sandbox: {error}", pytrace=False) from None
    with sandbox:
        yield sandbox


def _options(request: "pytest.FixtureRequest") -> dict[str, Any]:
    """A test's marker adds to those of its class and its module."""
    options = {"path": request.config.getini(_OPTION)}
    for marker in reversed(list(request.node.iter_markers(_MARKER))):
        if len(marker.args) > 1:
            pytest.fail(f"the marker {_MARKER} takes one path, then keywords", pytrace=False)
        options |= dict(zip(["path"], marker.args, strict=False)) | marker.kwargs
    return options
