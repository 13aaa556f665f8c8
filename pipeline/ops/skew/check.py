"""Looking at both sides until lag is ruled out, and the verdict on each feature."""

from collections.abc import Callable, Collection, Sequence
from contextlib import aclosing
from functools import partial

from listory.config import Settings
from listory.config.history import required
from listory.core import times
from listory.core.errors import ListoryError
from listory.core.model import RESERVED_ENTITY, Feature
from listory.core.text import pluralize
from listory.history.definitions import history_definitions
from listory.history.requests import Requests
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.retry import BRIEFLY
from listory.stores.base import Store
from listory.training.snapshot import Snapshot
from pipeline.ops.skew import sides
from pipeline.ops.skew.differences import Difference
from pipeline.ops.skew.report import FeatureSkew

# Lag can make an item differ twice: once as it is added, and once as it is removed.
LOOKS = 3
EXAMPLES = 5
NOT_SERVED = "the store does not serve it: it is only in history, or awaits listory apply"
HISTORY_LACKS = (
    "history lacks items. Adds on a store URL never reach it, nor did those from before it was "
    "turned on, and listory history seed copies both. Or the store missed a removal"
)
STORE_LACKS = (
    "the store lacks items. They may be from a --history-only fill, or have expired under a "
    "shorter TTL, or the store was restored; listory history rebuild --feature {key} copies them. "
    "Or history missed a change, which listory history seed copies"
)

Differences = dict[str, Difference]  # These are by entity id.
# It returns once both groups have handled all that these streams hold now, or else raises.
CatchUp = Callable[[Sequence[str]], None]


class SkewCheck:
    """It changes nothing. It asks Kafka only if something differs."""

    def __init__(self, settings: Settings, store: Store, catch_up: CatchUp) -> None:
        self._settings = settings
        self._location = required(settings.history)
        self._store = store
        self._catch_up = catch_up
        self.ids_read = 0

    async def run(self, keys: Sequence[str], size: int) -> list[FeatureSkew]:
        """With no keys, it takes every feature."""
        known = await BRIEFLY(history_definitions, self._store, self._settings)
        stored = {one.key for one in await BRIEFLY(self._store.get_definitions)}
        chosen = [known.live(key) for key in dict.fromkeys(keys)] or [
            one
            for one in known.by_key.values()
            if not one.retired and one.entity != RESERVED_ENTITY
        ]
        ids = await BRIEFLY(self._sample, [one for one in chosen if one.key in stored], size)
        found = await BRIEFLY(self._look, ids)
        obstacle = await self._rule_out_lag(found)
        return [
            self._judge(one, found[one], obstacle)
            if one in found
            else FeatureSkew(one.key, notes=[NOT_SERVED])
            for one in chosen
        ]

    async def _sample(self, features: list[Feature], size: int) -> dict[Feature, list[str]]:
        snapshot = Snapshot(self._location)
        return {
            one: await sides.sampled_ids(self._store, snapshot, one, self._since(one), size)
            for one in features
        }

    async def _look(self, ids: dict[Feature, list[str]]) -> dict[Feature, Differences]:
        # A compaction drops a request from history once the store has it, so the store comes last.
        snapshot = Snapshot(self._location)
        requests = (await Requests.in_store(self._store)).joined(snapshot.requests())
        return {one: await self._compare(snapshot, requests, one, ids[one]) for one in ids}

    async def _compare(
        self, snapshot: Snapshot, requests: Requests, feature: Feature, ids: list[str]
    ) -> Differences:
        recorded, found = sides.Recorded(snapshot, requests, feature, ids, self._since(feature)), {}
        async with aclosing(sides.served(self._store, feature, ids)) as lists:
            async for entity_id, served in lists:
                since = max(self._since(feature), feature.oldest_live(recorded.moments[entity_id]))
                may_be_lost = partial(recorded.has_erased_duplicate, entity_id)
                kept = recorded.newest(entity_id)
                found[entity_id] = Difference.of(feature, served, kept, since, may_be_lost)
                self.ids_read += 1
        return found

    async def _rule_out_lag(self, found: dict[Feature, Differences]) -> str | None:
        """Keep what still differs after the workers catch up, or return why they did not."""
        for _ in range(LOOKS - 1):
            doubted = {
                feature: ids
                for feature, its in found.items()
                if (ids := [entity_id for entity_id, one in its.items() if one.differs])
            }
            if not doubted:
                break
            try:
                self._catch_up(self._streams_of(doubted))
            except ListoryError as error:
                return str(error)
            for feature, its in (await BRIEFLY(self._look, doubted)).items():
                before = found[feature]
                before |= {name: one.lasting_since(before[name]) for name, one in its.items()}
        return None

    def _judge(self, feature: Feature, found: Differences, obstacle: str | None) -> FeatureSkew:
        differing = [entity_id for entity_id, one in found.items() if one.differs]
        result = FeatureSkew(
            feature.key,
            ids=sum(not one.is_empty for one in found.values()),
            differing_ids=len(differing),
            same=sum(one.same for one in found.values()),
            only_in_store=sum(len(one.only_in_store) for one in found.values()),
            only_in_history=sum(len(one.only_in_history) for one in found.values()),
            ties=sum(one.ties for one in found.values()),
            examples=differing[:EXAMPLES],
        )
        now = SYSTEM_CLOCK.now()
        oldest = self._settings.oldest_in_history(now)
        is_partial = oldest > feature.oldest_live(now)
        if differing:
            result.verdict = "unsettled" if obstacle else "skew"
            result.notes += _causes(feature, result, obstacle)
        elif result.ids:
            result.verdict = "same in part" if is_partial else "same"
        else:
            result.notes.append("no sampled id has an item to compare")
        if is_partial:
            result.notes.append(
                "history_retention is shorter than its TTL, so training sets lack what the store "
                f"serves from before {times.to_text(oldest)}, and that was not compared"
            )
        if result.ties:
            result.notes.append(
                f"the two kept different duplicates of {pluralize(result.ties, 'item')}, which the "
                "guarantee allows"
            )
        return result

    def _since(self, feature: Feature) -> int:
        now = SYSTEM_CLOCK.now()
        return max(feature.oldest_live(now), self._settings.oldest_in_history(now))

    def _streams_of(self, features: Collection[Feature]) -> list[str]:
        settings, keys = self._settings, {one.key for one in features}
        return [
            name
            for name, stream in settings.streams.items()
            if settings.removes(name) or any(route.feature in keys for route in stream.routes)
        ]


def _causes(feature: Feature, result: FeatureSkew, obstacle: str | None) -> list[str]:
    causes = [
        (obstacle, f"it may only be lag, as the workers were not seen to catch up ({obstacle})"),
        (feature.filling, "it is still filling"),
        (result.only_in_store, HISTORY_LACKS),
        (result.only_in_history, STORE_LACKS.format(key=feature.key)),
    ]
    return [text for applies, text in causes if applies]
