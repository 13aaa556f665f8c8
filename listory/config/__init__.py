"""`listory.toml` and the LISTORY_* variables, parsed once into frozen settings.

Whatever is wrong with them raises `ConfigError` here, naming the file or variable and the key.
"""

from listory.config.loading import load_settings
from listory.config.routes import Route
from listory.config.settings import Settings
from listory.config.streams import REMOVALS, Stream

__all__ = ["REMOVALS", "Route", "Settings", "Stream", "load_settings"]
