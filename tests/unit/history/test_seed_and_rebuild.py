"""Filling history from a store, and a store from history."""

import json

import pytest

from listory.engine import scanning
from listory.engine.coherence import records
from listory.engine.coherence.invalidator import Invalidator
from listory.engine.list_hashes import Hasher
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.retry import Retry
from listory.stores.records import ITEMS, SCALARS
from pipeline.ops.history_jobs import rebuilding, seeding
from tests.support.kept_history import FOLLOWS, MENTOR, SEEN, Kept, change, once_before, request
from tests.support.moving import notes, table
from tests.support.sweeps import sweep


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path / "old")


def new_store(kept, name="new", **options):
    return Kept(kept.folder.with_name(name), kept.settings.history, **options)


def content(kept):
    kept.on_store(sweep)
    return table(kept.url, ITEMS), [row for row in table(kept.url, SCALARS) if row.row.value]


def content_after(kept, events):
    """Late events show what the markers and blanks are worth."""
    kept.write(*events, to_history=False)
    return content(kept)


@pytest.mark.parametrize("seed", range(2))
def test_a_store_rebuilt_from_history_equals_the_original(kept, seed):
    events = kept.random_events(seed, 150)
    kept.write(*events[:100])
    kept.write(*events[80:])
    original = content(kept)
    assert all(original)

    new = new_store(kept)
    assert "--markers-from" in new.run("history", "rebuild").stderr
    assert content(new) == original
    new.run("history", "rebuild")
    assert content(new) == original

    assert kept.compact().removed
    compacted = new_store(kept, "compacted")
    compacted.run("history", "rebuild")
    assert content(compacted) == original
    assert not compacted.run("history", "rebuild", "--markers-from", kept.url).stderr

    late = [one for one in kept.random_events(seed + 100, 60) if hasattr(one, "rows")]
    assert content_after(new, late) == content_after(compacted, late) == content_after(kept, late)


def test_a_seeded_history_rebuilds_the_store(kept):
    kept.write(*kept.random_events(7, 120), to_history=False)
    blanked = kept.add(MENTOR, "gil", "hal", 3), request("hal", 4)
    kept.write(*blanked, change("gil", 3, "follows", "x"), to_history=False)
    report = json.loads(kept.run("history", "seed", "--json").stdout)
    assert all(report[name] for name in ("items", "scalars", "changes"))
    assert ("add", MENTOR, "gil", None, 3) in kept.rows()
    assert set(kept.rows("kind")) == {("add",), ("change",)}
    new = new_store(kept)
    new.run("history", "rebuild", "--markers-from", kept.url)
    late = kept.add(MENTOR, "gil", "older", 2), kept.add(FOLLOWS, "gil", "x", 3)
    assert content_after(new, late) == content(kept)


def test_a_seed_resumes_and_its_first_time_stands(kept, monkeypatch):
    kept.write(*(kept.add(FOLLOWS, f"u{n}", "x", n) for n in range(4)), to_history=False)
    monkeypatch.setattr(seeding, "GATHERED_BYTES", 1)
    monkeypatch.setattr(scanning, "PAGE_ROWS", 1)
    monkeypatch.setattr(seeding, "SEGMENTS_AT_ONCE", 1)

    def fail():
        raise OSError("the disk is full")

    once_before(monkeypatch, HistoryTable, "append", fail, skipped=2)
    monkeypatch.setattr(seeding, "RETRY", Retry(1))
    assert "the disk is full" in kept.run("history", "seed", status=1).stderr
    began = SYSTEM_CLOCK.now()
    assert "Went on from a seed" in kept.run("history", "seed").stdout
    assert kept.rows("entity_id") == {(f"u{n}",): 1 for n in range(4)}
    first = notes(kept.url, "history")
    assert int(first["history", "seeded_at"]) >= began
    assert ("history", "seeding") not in first
    kept.run("history", "seed")
    assert notes(kept.url, "history") == first
    assert kept.compact().duplicates == 4


def test_a_rebuild_takes_one_feature_under_the_stores_requests_and_ttls(kept):
    expired = kept.add(SEEN, "a", "expired", -40 * 86_400)
    adds = [kept.add(SEEN, user, "s", 1) for user in "ab"]
    kept.write(expired, *adds, kept.add(FOLLOWS, "a", "x", 1), change("a", 0, "follows"))
    new = new_store(kept)
    new.write(request("b", 5), to_history=False)
    done = new.run("history", "rebuild", "--feature", SEEN, "--rate", "1000")
    assert done.stdout == (
        "Wrote 1 item, 0 scalars and 0 markers.\nRows left out: 1 expired, 1 removed or erased.\n"
    )
    assert [row[:2] for row in table(new.url, ITEMS)] == [(SEEN, "a")]
    assert (
        "unknown feature" in new.run("history", "rebuild", "--feature", "user.x", status=1).stderr
    )
    absent = f"sqlite:///{kept.folder}/typo.db"
    assert "no features" in new.run("history", "rebuild", "--markers-from", absent, status=1).stderr


def test_a_rebuild_leaves_out_what_the_retention_may_have_orphaned(kept):
    kept.write(kept.add(FOLLOWS, "a", "x", -3 * 86_400), kept.add(FOLLOWS, "a", "y", 1))
    new = new_store(kept, more='history_retention = "2d"')
    assert "history_retention is shorter than" in new.run("history", "rebuild").stderr
    assert [row.row.value for row in table(new.url, ITEMS)] == ['"y"']


def test_a_rebuild_tells_the_coherent_caches(kept, monkeypatch):
    published = []

    class Topic:
        async def send(self, records):
            published.extend(records)

        async def check(self): ...

        def close(self): ...

    kept.write(add := kept.add(FOLLOWS, "a", "x", 1))
    invalidator = Invalidator([FOLLOWS], Topic())
    monkeypatch.setattr(rebuilding, "invalidator_for", lambda *_: invalidator)
    new_store(kept).run("history", "rebuild")
    assert published[-1:] == records.encode_changes(Hasher([FOLLOWS]).of_adds([add]))
