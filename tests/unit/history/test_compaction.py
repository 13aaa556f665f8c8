"""What a compaction deletes and keeps, on SQLite and in a folder."""

import asyncio
import json
import os
import time
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

import listory
from infra.project import eventually
from listory.core import keys
from listory.core.changes import Add, make_row
from listory.core.model import Feature
from listory.history import files
from listory.history import table as history_table
from listory.history.compaction import duplicates, leftovers, replacement, rewriting
from listory.history.definitions import remember
from listory.history.rows import RowBuilder
from pipeline.dev.embedded import Stack
from pipeline.ops.history_jobs import compacting
from tests.support.kept_history import (
    FEATURES,
    FOLLOWS,
    MENTOR,
    SEEN,
    TRIAL,
    Kept,
    all_bytes,
    at,
    change,
    files_under,
    once_before,
    request,
    write_orphan,
)

GONE, SECRET = "erased-3f9a1c", "removed-77b2e0"


class Killed(BaseException):
    pass


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path)


def write_all_that_must_go(kept):
    kept.write(
        kept.add(FOLLOWS, GONE, "bob", 1),
        kept.add(FOLLOWS, "ada", GONE, 1),
        kept.add(TRIAL, "ada", GONE, 1),
        kept.add(SEEN, "ada", "s1", 1, {"via": GONE}),
        kept.add(SEEN, "ada", SECRET, 1),
        kept.add(SEEN, "ada", "s2", 1),
    )
    kept.write(
        kept.add(MENTOR, "ada", GONE, 2),
        change("ada", 2, "follows@trial", GONE),
        change("ada", 9, "follows", GONE),
        change(GONE, 2, "follows", "bob"),
        change("ada", 2, "seen", SECRET),
    )
    kept.table.delta().create_checkpoint()
    kept.write(request(GONE, 5), request("ada", 5, "seen", SECRET))


LEFT = Counter(
    [
        ("add", SEEN, "ada", "s2", 1),
        ("add", MENTOR, "ada", None, 2),
        ("change", FOLLOWS, "ada", None, 9),
    ]
)


def holds_neither(content):
    return GONE.encode() not in content and SECRET.encode() not in content


def test_no_byte_under_the_table_holds_an_erased_id_or_a_removed_value(kept):
    write_all_that_must_go(kept)
    old = write_orphan(kept, "part-1.parquet", kept.add(FOLLOWS, GONE, "x", 1))
    half = old.with_name("part-2.parquet#1")
    half.write_bytes(GONE.encode())
    for path in old, half:
        os.utime(path, (time.time() - 7200,) * 2)
    before = all_bytes(files_under(kept.settings.history))
    assert GONE.encode() in before
    assert SECRET.encode() in before

    report = json.loads(kept.run("history", "compact", "--json").stdout)
    kept.table.delta().create_checkpoint()
    assert holds_neither(all_bytes(files_under(kept.settings.history)))
    assert kept.rows() == LEFT
    assert (keys.value_hash(f'"{GONE}"'),) in kept.rows("value_hash")
    counts = [report[name] for name in ("removed", "blanked", "requests_dropped", "files_deleted")]
    assert counts == [8, 2, 2, 5]


def test_a_change_goes_only_if_a_request_covers_its_whole_scope_and_time(kept):
    staying = [
        change("ada", 6, "follows", "x"),  # It is later than the request.
        change("ada", 3, "follows"),  # It is wider.
        change("ada", 3, "follows", "y"),
        change("ada", 3, "seen", "x"),
        change("cy", 3, "follows", "x"),
    ]
    going = [
        change("ada", 5, "follows", "x"),
        change("ada", 3, "follows@trial", "x"),
        change("bob", 3, "follows"),
        change("bob", 3, "follows", "y"),
    ]
    kept.write(*staying, *going, request("ada", 5, "follows", "x"), request("bob", 5, "follows"))
    kept.compact()
    assert set(kept.rows("entity_id", "feature", "value", "timestamp")) == {
        ("ada", FOLLOWS, "x", 6),
        ("ada", FOLLOWS, None, 3),
        ("ada", FOLLOWS, "y", 3),
        ("ada", SEEN, "x", 3),
        ("cy", FOLLOWS, "x", 3),
    }


def test_a_change_of_an_erased_id_still_hides_it_in_a_version_that_declares_no_ids(tmp_path):
    plain = '[[lists]]\nentity = "user"\nname = "follows"\nversion = 2\nttl = "never"'
    kept = Kept(tmp_path, features=FEATURES + plain)
    kept.write(change("ada", 2, "follows", GONE), request(GONE, 5))
    kept.compact()
    assert list(kept.rows("value", "value_hash")) == [(None, keys.value_hash(f'"{GONE}"'))]


def test_a_request_stays_until_the_store_has_it_and_late_rows_go_after_that(kept):
    kept.write(kept.add(FOLLOWS, "ada", "x", 1), request("ada", 5, "follows"), to_store=False)
    # None of these covers all that the request does.
    lesser = change("ada", 9, "follows"), request("ada", 4), request("ada", 9, "follows", "x")
    kept.write(*lesser, to_history=False)
    assert "keeps 1 request that the store has yet" in kept.run("history", "compact").stdout
    assert list(kept.rows()) == [("request", FOLLOWS, "ada", None, 5)]
    kept.write(request("ada", 5), to_history=False)
    assert kept.compact().requests_dropped == 1
    kept.write(kept.add(FOLLOWS, "ada", "late", 5), kept.add(FOLLOWS, "ada", "later", 6))
    kept.compact()
    assert list(kept.rows("value")) == [("later",)]


def test_a_uuid_is_erased_in_every_spelling(kept):
    user = str(UUID(int=0xABC << 100))
    kept.write(kept.add(FOLLOWS, user.upper(), "x", 1), kept.add(FOLLOWS, "ada", user.upper(), 1))
    kept.write(request(user, 5))
    kept.compact()
    assert not kept.rows()


def test_a_feature_in_history_alone_is_reached_and_an_unknown_one_is_warned_of(kept):
    tried = Feature.parse("user.tried", "never", value_entity="user")
    for feature in tried, replace(tried, name="unknown"):
        adds = [
            Add(feature, one, [make_row(feature, other, at(1))])
            for one, other in [("ada", GONE), (GONE, "ada")]
        ]
        kept.write(*adds, to_store=False)
    kept.on_store(lambda store: remember(store, tried))
    kept.write(request(GONE, 5))
    assert "defines user.unknown, so erased ids" in kept.run("history", "compact").stderr
    assert list(kept.rows("feature", "entity_id")) == [("user.unknown", "ada")]


def test_retention_drops_old_adds_and_changes_but_no_request(tmp_path):
    kept = Kept(tmp_path, more='history_retention = "2d"')
    old = -2 * 86_400
    events = kept.add(FOLLOWS, "a", "x", old), change("a", old, "follows"), request("b", old)
    kept.write(*events, kept.add(FOLLOWS, "a", "x", 1), to_store=False)
    assert kept.compact().past_retention == 2
    assert set(kept.rows("kind", "timestamp")) == {("add", 1), ("request", old)}


def test_duplicates_leave_the_first_to_arrive_in_any_file(kept, monkeypatch):
    monkeypatch.setattr(duplicates, "ROWS_AT_ONCE", 3)
    monkeypatch.setattr(rewriting, "COMMIT_FILES", 2)
    monkeypatch.setattr(files, "BATCH_BYTES", 1)
    monkeypatch.setattr(files, "ROWS_A_READ", 2)
    events = [kept.add(SEEN, "a", "s", 1, {"n": n}) for n in (1, 2)] + [change("a", 2, "seen")]
    for arrived in 7, None, 3, 5:
        kept.write(*events, events[0], arrived=arrived, to_store=False)
    assert kept.compact().duplicates == 13
    assert kept.rows("details", "arrived_at") == Counter(
        [('{"n":1}', 3), ('{"n":2}', 3), (None, 3)]
    )


def test_small_files_merge_by_feature_and_then_nothing_is_rewritten(kept, monkeypatch):
    for n in range(3):
        kept.write(kept.add(FOLLOWS, "a", "x", n), kept.add(SEEN, "b", "s", n))
    before = kept.rows()
    report = kept.compact()
    assert (report.files_rewritten, report.files_written, kept.rows()) == (3, 2, before)
    dataset = kept.table.delta().to_pyarrow_dataset()
    assert len(list(dataset.get_fragments(files.pc.field("feature") == SEEN))) == 1
    merged, version = kept.paths(), kept.table.delta().version()
    assert (kept.compact().files_rewritten, kept.table.delta().version()) == (0, version)
    columns = pq.read_metadata(f"{kept.settings.history}/{min(merged)}").to_dict()["row_groups"]
    with_statistics = {one["path_in_schema"] for one in columns[0]["columns"] if one["statistics"]}
    assert with_statistics.isdisjoint({"entity_id", "value", "details", "value_hash"})

    monkeypatch.setattr(rewriting, "SMALL_BYTES", 0)  # Every file is now a large one.
    kept.write(kept.add(FOLLOWS, "a", "x", 9))
    kept.write(request("b", 1))
    kept.compact()
    assert (len(kept.paths()), len(kept.paths() & merged)) == (3, 1)


def test_a_young_orphan_stays_and_is_not_claimed_gone(kept):
    kept.write(request(GONE, 5))
    harmless = write_orphan(kept, "part-1.parquet", kept.add(FOLLOWS, "ada", "x", 1))
    assert not kept.compact().orphans_left
    orphan = write_orphan(kept, "part-2.parquet", kept.add(FOLLOWS, GONE, "x", 1))
    foreign = write_orphan(kept, "mine.parquet", kept.add(FOLLOWS, GONE, "x", 1))
    assert "may still be on the disk, in 1 file" in kept.run("history", "compact", status=1).stderr
    assert [path.exists() for path in (harmless, orphan)] == [True, True]
    kept.run("history", "compact", "--grace", "0s")
    assert [path.exists() for path in (harmless, orphan, foreign)] == [False, False, True]


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (rewriting.Rewriting, "_survey"),
        (replacement.Replacement, "commit"),
        (DeltaTable, "create_write_transaction"),
    ],
)
def test_an_append_and_another_compaction_may_come_at_any_step(kept, monkeypatch, owner, step):
    write_all_that_must_go(kept)

    def others():
        kept.write(kept.add(SEEN, "ada", "s3", 1))
        kept.compact()

    once_before(monkeypatch, owner, step, others)
    kept.compact()
    assert kept.rows() == LEFT + Counter([("add", SEEN, "ada", "s3", 1)])
    on_disk = {name.rpartition("/")[2] for name in files_under(kept.settings.history)}
    assert {name for name in on_disk if name.startswith("part-")} == kept.paths()


def test_a_compaction_does_not_make_an_append_in_flight_fail(kept, monkeypatch):
    write_all_that_must_go(kept)
    rows = RowBuilder()
    rows.add([kept.add(SEEN, "ada", "s3", 1)])
    once_before(monkeypatch, history_table, "write_deltalake", kept.compact)
    kept.table.append(rows.table())
    assert kept.rows() == LEFT + Counter([("add", SEEN, "ada", "s3", 1)])


def test_appends_do_not_make_a_compaction_start_again(kept, monkeypatch):
    write_all_that_must_go(kept)
    late = kept.add(SEEN, "ada", "s3", 1)
    append = lambda: kept.write(late)  # noqa: E731
    commits = once_before(monkeypatch, DeltaTable, "create_write_transaction", append)
    kept.compact()
    assert (len(commits), kept.rows()) == (1, LEFT + Counter([("add", SEEN, "ada", "s3", 1)]))


@pytest.mark.parametrize(
    ("owner", "step"),
    [(replacement.Replacement, "commit"), (DeltaTable, "create_write_transaction")],
)
def test_a_copy_is_not_dropped_once_the_one_that_was_to_stay_has_gone(
    kept, monkeypatch, owner, step
):
    """The two commits remove different files, as two compactions' might."""
    monkeypatch.setattr(rewriting, "SMALL_BYTES", 0)
    kept.write(add := kept.add(FOLLOWS, "a", "x", 1), arrived=1)
    table = files.Files(files.HistoryTable(kept.settings.history))
    first = table.live()
    kept.write(add, arrived=2)
    drop_first = lambda: replacement.Replacement(table).commit(first, set())  # noqa: E731
    once_before(monkeypatch, owner, step, drop_first)
    kept.compact()
    assert list(kept.rows("value", "arrived_at")) == [("x", 2)]


@pytest.mark.parametrize(
    ("owner", "step", "skipped"),
    [
        (DeltaTable, "create_write_transaction", 0),
        (DeltaTable, "create_write_transaction", 2),
        (leftovers, "clear", 0),
        (files.Files, "delete", 1),
    ],
)
def test_a_kill_at_any_step_is_made_good_by_the_next_run(kept, monkeypatch, owner, step, skipped):
    monkeypatch.setattr(rewriting, "COMMIT_FILES", 1)
    write_all_that_must_go(kept)

    def kill():
        raise Killed

    once_before(monkeypatch, owner, step, kill, skipped)
    with pytest.raises(Killed):
        kept.compact()
    if step == "create_write_transaction":  # The requests are the last to go.
        assert kept.rows("kind")["request",] == 2
    kept.table.delta().create_checkpoint()
    assert not kept.compact().orphans_left
    assert kept.rows() == LEFT
    kept.compact(grace=timedelta(0))
    assert holds_neither(all_bytes(files_under(kept.settings.history)))


def test_a_damaged_file_or_no_history_is_one_sentence(kept):
    kept.write(kept.add(FOLLOWS, "a", "x", 1))
    (path,) = kept.paths()
    (kept.folder / "history" / path).write_bytes(b"not Parquet")
    assert f"'{path}' in " in kept.run("history", "compact", status=1).stderr
    (kept.folder / "history").rename(kept.folder / "moved")
    assert "there is no history at" in kept.run("history", "compact", status=1).stderr
    (kept.folder / "listory.toml").write_text("")
    for name in "compact", "seed", "rebuild":
        assert "history is off" in kept.run("history", name, status=1).stderr


def test_dev_compacts_once_a_request_has_reached_history(kept, monkeypatch):
    monkeypatch.setattr(compacting, "LOOK_SECONDS", 0)
    monkeypatch.setattr(compacting, "LOOKS_A_RUN", 10**9)
    write_all_that_must_go(kept)
    before = kept.paths()

    async def run_until_compacted(_):
        running = asyncio.create_task(Stack(kept.settings, "", {}).keep_running(pytest.fail))
        await asyncio.to_thread(eventually, lambda: kept.paths().isdisjoint(before))
        running.cancel()

    kept.on_store(run_until_compacted)
    assert kept.rows() == LEFT


@pytest.mark.parametrize("has_landed", [True, False])
def test_a_commit_whose_answer_was_lost_keeps_its_files(kept, monkeypatch, has_landed):
    write_all_that_must_go(kept)
    commit, sent = DeltaTable.create_write_transaction, []

    def unanswered(_, *arguments, **options):
        sent.append(partial(commit, DeltaTable(kept.settings.history), *arguments, **options))
        if has_landed:
            sent[0]()
        raise CommitFailedError("timed out")

    monkeypatch.setattr(DeltaTable, "create_write_transaction", unanswered)
    kept.run("history", "compact", status=0 if has_landed else 1)
    if not has_landed:
        sent[0]()
    assert kept.rows() == LEFT


@pytest.mark.filterwarnings("ignore:.*(history|erased entity)")
def test_a_compaction_changes_no_training_set(kept):
    events = kept.random_events(6, 150)
    kept.write(*events[:100], arrived=12)
    kept.write(*events[40:70], to_store=False)
    kept.write(*events[60:], arrived=8, to_store=False)
    users, user = ["ada", "bob", "cy", "di", "ed", "flo"], listory.Column("user")
    labels = pa.table({"user": users * 22, "at": [at(n) for n in range(22) for _ in users]})
    queries = {
        "follows": listory.ListQuery(FOLLOWS, user),
        "trial": listory.ListQuery(TRIAL, user),
        "seen": listory.ListQuery(SEEN, user, details=True),
        "mentor": listory.ScalarQuery(MENTOR, user),
    }

    def sets():
        build = partial(listory.training_set, time_unit="us", config=kept.folder / "listory.toml")
        return [build(labels, queries, "at", as_served=one).to_pydict() for one in (False, True)]

    before, report = sets(), kept.compact()
    assert all([report.removed, report.duplicates, *(any(before[1][name]) for name in queries)])
    assert sets() == before
