"""What Kafka, caches and backups still hold of erased ids, and until when."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from listory.config import REMOVALS, Settings
from listory.core import times
from listory.core.definitions import Definitions
from listory.core.errors import ListoryError
from listory.core.model import Feature
from listory.core.text import pluralize
from listory.engine.coherence.configured import staleness
from listory.engine.privacy import history, receipts
from listory.engine.privacy.results import Remainder
from listory.runtime.clock import SYSTEM_CLOCK
from pipeline.ops.blocking_store import THROUGH_A_RESTART, BlockingStore
from pipeline.ops.privacy.letters import letter_holdings
from pipeline.ops.privacy.retention import topic_lifetimes


def after_erasure(
    settings: Settings,
    blocking: BlockingStore | None,
    definitions: Definitions,
    entity: str,
    ids: Iterable[str],
) -> list[Remainder]:
    """The erasure is done by now, so what cannot be looked at is reported, and is no failure."""
    in_tables = receipts.left_in_tables(definitions, entity, awaiting=())
    in_letters = [receipts.LETTERS_UNSEEN]
    if blocking:
        reading = receipts.read_left(blocking.store, THROUGH_A_RESTART, definitions, entity)
        in_tables = blocking.run(reading)
        try:
            in_letters = _in_letters(settings, blocking, entity, ids)
        except ListoryError as error:
            what = f"Dead letters may hold the id, and could not be searched ({error})"
            in_letters = [Remainder("dead_letters", what, receipts.LETTERS_UNSEEN.until)]
    # Reads leave an id out of others' items after the cache, so only its own features count.
    cached = in_caches(settings, definitions.covered(entity))
    in_kafka = [*in_topics(settings), *in_letters]
    in_history = [history.KEPT, history.VERSIONS] if settings.history else []
    joined = under_composite_ids(settings, entity)
    return [*in_tables, *joined, *cached, *in_kafka, *receipts.BEYOND_THE_TABLES, *in_history]


def under_composite_ids(settings: Settings, entity: str) -> list[Remainder]:
    """A joined id is an id of its own, so nothing that is asked about one part reaches it."""
    routes = [route for stream in settings.streams.values() for route in stream.routes]
    paths = {
        one.entity_id for one in routes if one.entity == entity and isinstance(one.entity_id, str)
    }
    found = []
    for route in routes:
        shared = [part for part in route.id_parts if part in paths]
        if shared and len(route.id_parts) > 1 and not route.removes:
            what = f"{route.feature} is kept under composite ids, of which {shared[0]} is a part"
            until = f"until you erase each such {route.entity} by its whole id"
            found.append(Remainder("composite_ids", what, until, route.feature))
    return list(dict.fromkeys(found))


def in_topics(settings: Settings) -> list[Remainder]:
    """Every topic is named, since an event may hold an id in a field that no route reads."""
    topics = sorted({stream.topic for stream in settings.streams.values()})
    kept = dict.fromkeys(topics, "any events that hold the id")
    kept[settings.stream(REMOVALS).topic] = "the id, in each request"
    if settings.coherent:
        kept[settings.invalidations_topic] = "short hashes of the id, which can be reversed"
    found = []
    for topic, (until, lifetime, _) in topic_lifetimes(settings, list(kept)).items():
        what = f"The topic {topic} keeps {kept[topic]}"
        ends = None if lifetime is None else _after(lifetime)
        found.append(Remainder("topic", what, until, topic, ends))
    return found


def in_caches(settings: Settings, features: Iterable[Feature]) -> Iterator[Remainder]:
    for feature in features:
        if age := settings.cached.get(feature.key):
            what = f"Servers may answer from their cache of {feature.key}"
            until = staleness(settings, feature.key)
            yield Remainder("caches", what, until, feature.key, _after(age))


def _in_letters(
    settings: Settings, blocking: BlockingStore, entity: str, ids: Iterable[str]
) -> list[Remainder]:
    counts: dict[str, int] = {}
    for one in letter_holdings(settings, blocking, entity, ids):
        counts[one.name] = counts.get(one.name, 0) + one.count
    return [
        Remainder(
            "dead_letters",
            f"The id is, or may be, in {pluralize(count, 'dead letter')} of {stream}",
            receipts.LETTERS_UNSEEN.until,
            settings.dead_letter_topic(stream),
        )
        for stream, count in counts.items()
    ]


def _after(duration: timedelta) -> datetime:
    micros = SYSTEM_CLOCK.now() + duration // times.MICROSECOND
    return times.to_datetime(min(micros, times.END_OF_TIME))
