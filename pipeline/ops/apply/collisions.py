"""Routes that label their items differently, in a list that cannot tell those items apart."""

import json
from collections.abc import Iterator
from itertools import combinations

from listory.config import Route, Settings
from listory.config.routes import Const
from listory.core.text import safe_repr
from listory.core.values import whole_text


def warnings(settings: Settings) -> Iterator[str]:
    """Yield at most one for each list."""
    routes = [route for stream in settings.streams.values() for route in stream.routes]
    for key, feature in settings.declared.by_key.items():
        labels = [_constants(one) for one in routes if one.action == "add" and one.feature == key]
        for one, other in combinations(labels, 2):
            differing = [name for name in one if other.get(name, one[name]) != one[name]]
            if differing and set(differing).isdisjoint(feature.identity):
                identity = json.dumps([*feature.identity, differing[0]], ensure_ascii=False)
                yield (
                    f"routes to {key} give different constants for the detail "
                    f"{safe_repr(differing[0])}, but their items of one value and time are stored "
                    f"as one; to keep both, declare identity = {identity}, in a new version if "
                    "the list exists"
                )
                break


def _constants(route: Route) -> dict[str, str]:
    return {
        name: whole_text(one.const) for name, one in route.details.items() if isinstance(one, Const)
    }
