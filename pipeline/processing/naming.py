"""Which entities an event names, whatever else is wrong with it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from listory.config import Route
from listory.config.routes import IdSource, paths_in
from listory.core.definitions import Definitions
from listory.core.errors import InvalidInput
from listory.core.model import Entity, split_key
from listory.core.values import stored_id
from listory.formats import removals
from listory.formats.base import Schema
from pipeline.processing.routes import BoundRoute


class Names(NamedTuple):
    """The entities that a record was seen to name."""

    entities: set[Entity]
    is_complete: bool  # Otherwise some of it could not be read, and it may name others.


def named_by_routes(
    routes: Sequence[BoundRoute], writer: Schema, event: Any, definitions: Definitions
) -> Names:
    """Routes whose `when` fails count too, unless one that matches says whose id a field holds."""
    matched: set[tuple[IdSource, str, str]] = set()  # Each has a source, an entity type and an id.
    unmatched: set[tuple[IdSource, str, str]] = set()
    is_complete = bool(routes)
    for bound in routes:
        try:
            matching = bound.matches(event)
        except InvalidInput:
            matching = None
        for source, entity_type in id_sources(bound.route, definitions):
            read, getters = bound.reader(source), [bound.getters[p] for p in paths_in(source)]
            try:
                # An event holds no constant, so it names one only by matching.
                deepest = max(getters, key=lambda getter: len(getter.arrays), default=None)
                every = deepest.frames(event) if deepest else []
                taken = every if matching is None else matching
                for found, frames in ((unmatched, every), (matched, taken)):
                    values = [writer.plain(read(frame)) for frame in frames]
                    found.update((source, entity_type, id_) for id_ in _ids_in(values))
            except InvalidInput:
                is_complete = False
    settled = {(source, id_) for source, _, id_ in matched}
    others = {(kind, id_) for source, kind, id_ in unmatched if (source, id_) not in settled}
    return Names({(kind, id_) for _, kind, id_ in matched} | others, is_complete)


def named_by_removal(event: Any, definitions: Definitions) -> Names:
    """A removal names its own entity, and its value if that is declared to be an id."""
    match event:
        case {"entity_type": str(entity), "entity_id": entity_id}:
            entities = {(entity, id_) for id_ in _ids_in(entity_id)}
        case _:
            return Names(set(), is_complete=False)
    name, value = event.get("feature_name"), event.get("value")
    if value is None:
        return Names(entities, is_complete=True)
    match value:
        case (_, {"json": str(text)}):
            with suppress(InvalidInput):
                value = removals.parse_value(text)
    versions = definitions.covered(entity, str(name))
    for version in versions:
        if version.value_entity:
            entities |= {(version.value_entity, id_) for id_ in _ids_in(value)}
    return Names(entities, is_complete=bool(versions) and not isinstance(value, tuple))


def id_sources(route: Route, definitions: Definitions) -> Iterator[tuple[IdSource, str]]:
    """Yield each of the route's sources that is known to give ids, with their entity type."""
    yield route.entity_id, route.entity
    if route.value is None:
        return
    entity, name, _ = split_key(route.feature)
    for version in definitions.covered(entity, name):
        if route.removes or version.key == route.feature:
            if version.value_entity:
                yield route.value, version.value_entity
            for detail, entity_type in version.detail_entities.items():
                if detail in route.details:
                    yield route.details[detail], entity_type


def _ids_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for element in value:
            yield from _ids_in(element)
        return
    with suppress(InvalidInput):  # What cannot be an id names nobody.
        yield stored_id(int(value) if isinstance(value, float) and value.is_integer() else value)
