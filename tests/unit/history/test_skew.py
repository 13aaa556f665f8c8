"""Comparing history with the store."""

import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from listory.core.changes import Add
from listory.core.errors import Unavailable
from pipeline.ops import history_status
from pipeline.ops.skew.check import SkewCheck
from pipeline.ops.skew.sides import NEWEST_ITEMS
from tests.support.kept_history import FOLLOWS, MENTOR, SEEN, Kept, change, request

DAY = 86_400  # This many seconds from the start is now.


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path)


def check(kept, key, *catching_up, size=100):
    """Each wait for the workers runs the next of `catching_up`."""
    steps = iter(catching_up)

    def run(store):
        job = SkewCheck(kept.settings, store, lambda _: in_thread(next(steps, list)))
        return job.run([key], size)

    (found,) = kept.on_store(run)
    return found


def in_thread(step):
    with ThreadPoolExecutor(1) as thread:  # Writing starts a loop of its own.
        thread.submit(step).result()


def counts(found):
    return found.verdict, found.same, found.only_in_store, found.only_in_history


def test_the_same_events_make_no_skew_before_or_after_compaction(kept):
    kept.write(*kept.random_events(0, 120), kept.add(MENTOR, str(uuid4()), "zed", 1))
    before = kept.run("skew", "--json").stdout
    assert [one["verdict"] for one in json.loads(before)["features"]] == ["same"] * 4
    kept.compact()
    assert kept.run("skew", "--json").stdout == before
    assert kept.run("skew").stdout.endswith("No skew in 4 of 4 features.\n")


@pytest.mark.parametrize("key", [FOLLOWS, MENTOR])
def test_ids_that_only_one_side_has_are_sampled(kept, key):
    kept.write(*(kept.add(key, f"s{n}", "x", 1) for n in range(20)), to_history=False)
    kept.write(*(kept.add(key, f"h{n}", "x", 1) for n in range(20)), to_store=False)
    assert counts(check(kept, key, size=6)) == ("skew", 0, 3, 3)


def test_skew_fails_the_command_and_the_cures_that_it_names_work(kept, monkeypatch):
    monkeypatch.setattr(history_status, "wait_for_both_groups", lambda *_: None)
    kept.write(kept.add(FOLLOWS, "a\x1bda", "bob", 1), to_history=False)
    kept.write(kept.add(FOLLOWS, "cy", "di", 1), to_store=False)
    done = kept.run("skew", status=1)
    assert f"differ in {FOLLOWS}\n" in done.stderr
    assert "\x1b" not in done.stdout
    for cure in ("history seed", f"history rebuild --feature {FOLLOWS}"):
        assert f"listory {cure}" in done.stdout
        kept.run(*cure.split())
    assert "No skew in 1 of 4 features. The other 3 could not" in kept.run("skew").stdout


def test_a_change_that_history_missed_is_skew(kept):
    kept.write(kept.add(FOLLOWS, "ada", "bob", 1), kept.add(FOLLOWS, "ada", "cy", 1))
    kept.write(change("ada", 2, "follows", "bob"), to_history=False)
    assert counts(check(kept, FOLLOWS)) == ("skew", 1, 0, 1)


def test_events_that_are_always_on_their_way_are_not_skew(kept):
    """History lags on an add, and the store then lags on its removal, while more adds come."""
    bob, cy, di = (kept.add(FOLLOWS, "ada", name, 1) for name in ("bob", "cy", "di"))
    unfollow = change("ada", 2, "follows", "bob")
    kept.write(bob, to_history=False)

    def first():
        kept.write(bob, unfollow, to_store=False)
        kept.write(cy, to_history=False)

    def second():
        kept.write(unfollow, cy)
        kept.write(di, to_history=False)

    assert counts(check(kept, FOLLOWS, first, second)) == ("same", 1, 0, 0)


def test_a_busy_scalar_that_history_no_longer_gets_is_skew(kept):
    def set_in_store(second):
        return lambda: kept.write(kept.add(MENTOR, "ada", "cy", second), to_history=False)

    kept.write(kept.add(MENTOR, "ada", "bob", 1))
    set_in_store(2)()
    assert check(kept, MENTOR, set_in_store(3), set_in_store(4)).verdict == "skew"


def test_a_difference_is_unsettled_while_the_workers_stand_still(kept):
    def stall():
        raise Unavailable("no worker has handled any")

    kept.write(kept.add(FOLLOWS, "ada", "bob", 1), to_history=False)
    found = check(kept, FOLLOWS, stall)
    assert counts(found) == ("unsettled", 0, 1, 0)
    assert "no worker has handled any" in found.notes[0]


def test_either_of_two_duplicates_may_win_or_neither(kept):
    def seen(story, via):
        return kept.add(SEEN, "ada", story, 1, {"how": "tap", "via": via})

    kept.write(seen("s1", "bob"), kept.add(MENTOR, "ada", "bob", 1), to_history=False)
    kept.write(seen("s1", "cy"), kept.add(MENTOR, "ada", "cy", 1), to_store=False)
    kept.write(seen("s2", "di"), to_store=False)
    kept.write(seen("s2", "ed"), request("ed", 2))
    found = [check(kept, key) for key in (SEEN, MENTOR)]
    assert [(one.verdict, one.ties) for one in found] == [("same", 2), ("same", 1)]


def test_events_timed_ahead_of_the_clock_count_on_both_sides(kept):
    soon = DAY + 3000
    kept.write(kept.add(FOLLOWS, "ada", "bob", 1), change("ada", soon, "follows", "bob"))
    kept.write(kept.add(FOLLOWS, "ada", "cy", soon))
    assert counts(check(kept, FOLLOWS)) == ("same", 1, 0, 0)


def test_a_long_list_is_compared_as_far_as_both_pages_reach(kept):
    adds = [kept.add(FOLLOWS, "ada", f"u{n}", n // 7) for n in range(NEWEST_ITEMS + 50)]
    kept.write(Add(adds[0].feature, "ada", [one.rows[0] for one in adds]))
    kept.write(kept.add(FOLLOWS, "ada", "late", 5000), to_history=False)
    assert counts(check(kept, FOLLOWS)) == ("skew", NEWEST_ITEMS - 1, 1, 0)


def test_a_short_retention_gives_no_clean_result(tmp_path):
    kept = Kept(tmp_path, more='history_retention = "12h"')
    kept.write(kept.add(FOLLOWS, "ada", "bob", 1), kept.add(FOLLOWS, "ada", "cy", DAY))
    kept.compact()
    found = check(kept, FOLLOWS)
    assert counts(found) == ("same in part", 1, 0, 0)
    assert "history_retention is shorter" in found.notes[0]


def test_what_was_not_compared_does_not_pass(kept):
    assert "nothing was compared" in kept.run("skew", status=1).stderr
    kept.write(kept.add(FOLLOWS, "ada", "bob", 1))
    config = kept.folder / "listory.toml"
    config.write_text(config.read_text() + '[[lists]]\nentity = "user"\nname = "new"\nttl = "1d"')
    done = kept.run("skew", "--feature", FOLLOWS, "--feature", "user.new", status=1)
    assert "user.new: the store does not serve it" in done.stdout
    assert "nothing was compared of user.new" in done.stderr
    assert FOLLOWS in kept.run("skew", "--feature", "user.folows", status=1).stderr
