"""Places that probably hold ids, but that no declaration lets an erasure reach."""

from collections.abc import Iterable, Iterator

from listory.config import Route, Settings
from listory.core.definitions import Definitions
from listory.core.model import Feature
from listory.core.text import safe_repr, suggest

# This is a feature's key, and the name of a detail, or None for the value.
Place = tuple[str, str | None]


def warnings(settings: Settings, stored: Iterable[Feature]) -> list[str]:
    """Return at most one for each place. Features that only the store knows count too."""
    live = [feature for feature in stored if not feature.retired]
    features = Definitions([*live, *settings.declared.by_key.values()])
    found: dict[Place, str] = {}
    for (key, detail), kind, why in (*_by_paths(settings), *_by_siblings(settings, features)):
        what, cure = "the values", f'value_entity = "{kind}"'
        if detail is not None:
            what, cure = f"the detail {detail}", f'detail_entities = {{ {detail} = "{kind}" }}'
        found.setdefault(
            (key, detail),
            f"erasing a {kind} will not reach {what} of {key}, though {why}; declare {cure}",
        )
    return [*found.values(), *_unknown_types(settings, features)]


def _declared(feature: Feature) -> dict[str | None, str]:
    """Return the entity type of each of its places that has one."""
    value = {None: feature.value_entity} if feature.value_entity else {}
    return dict([*value.items(), *feature.detail_entities.items()])


def _routes(settings: Settings) -> list[tuple[str, Route]]:
    return [(one.topic, route) for one in settings.streams.values() for route in one.routes]


def _by_paths(settings: Settings) -> Iterator[tuple[Place, str, str]]:
    routes = _routes(settings)
    for topic, route in routes:
        if route.removes:
            continue
        declared = _declared(settings.declared.by_key[route.feature])
        for detail, path in [(None, route.value), *route.details.items()]:
            if detail in declared or path == route.entity_id or not isinstance(path, str):
                continue
            for other_topic, other in routes:
                # Another topic's field is taken for the same only if it is named after the type.
                is_alike = other_topic == topic or other.entity.lower() in path.lower()
                if other.entity_id == path and is_alike:
                    why = f"{path} is the entity id of a route to {other.feature}"
                    yield (route.feature, detail), other.entity, why


def _by_siblings(settings: Settings, features: Definitions) -> Iterator[tuple[Place, str, str]]:
    adding = [route for _, route in _routes(settings) if not route.removes]
    for key, feature in features.by_key.items():
        own = [route for route in adding if route.feature == key]
        for sibling in features.covered(feature.entity, feature.name):
            for detail, kind in _declared(sibling).items():
                may_hold = detail is None or not own or any(detail in one.details for one in own)
                if may_hold and detail not in _declared(feature):
                    yield (key, detail), kind, f"it does in {sibling.key}"


def _unknown_types(settings: Settings, features: Definitions) -> Iterator[str]:
    """A misspelt type is followed by no erasure that anyone will send."""
    every = features.by_key.values()
    routed = {route.entity for _, route in _routes(settings)}
    for key, feature in settings.declared.holding_ids.items():
        others = [one for one in every if (one.entity, one.name) != (feature.entity, feature.name)]
        known = routed.union((one.entity for one in every), *(one.held_types for one in others))
        for kind in sorted(feature.held_types - known):
            yield (
                f"{key} holds ids of the type {safe_repr(kind)}, which no other feature or route "
                f"names; check its spelling ({suggest(kind, known)})"
            )
