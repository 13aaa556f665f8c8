"""Where history is kept, and the error for when it is off or lacks its extra."""

import importlib.util
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ValidationInfo

from listory.core.errors import ConfigError


def _checked(location: str, info: ValidationInfo) -> str:
    if "://" not in location:
        if not location.strip():
            raise ValueError('expected a folder such as "history", or s3://bucket/folder')
        return str(((info.context or Path()) / Path(location).expanduser()).absolute())
    place = urlsplit(location)
    if "@" in place.netloc or place.query:
        raise ValueError("give credentials and options as AWS_ variables, and not in the URL")
    if place.scheme != "s3" or not place.netloc:
        raise ValueError('expected a folder such as "history", or s3://bucket/folder')
    return location.rstrip("/")


Location = Annotated[str, AfterValidator(_checked)]


def required(location: str | None) -> str:
    """Return history's location, or raise if it cannot be used."""
    if location is None:
        raise ConfigError(
            'history is off; set history = "history" in listory.toml, and run listory apply'
        )
    if not all(map(importlib.util.find_spec, ("deltalake", "pyarrow", "numpy"))):
        raise ConfigError("history needs an extra: pip install 'listory[history]'")
    return location
