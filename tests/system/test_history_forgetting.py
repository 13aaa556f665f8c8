"""Compaction, proof and rebuilding on real servers, and beside real processes."""

import json
import random
import sys
import time
from collections import Counter

import pytest

from listory.core.times import SECOND
from listory.stores.records import ITEMS
from tests.support.history_tables import rows_in, turn_on
from tests.support.kept_history import (
    FOLLOWS,
    SEEN,
    START,
    Kept,
    all_bytes,
    files_under,
)
from tests.support.kept_history import request as removal_request
from tests.support.keyspaces import ready_keyspace
from tests.support.moving import table
from tests.support.project import eventually
from tests.support.sweeps import sweep

GONE = "erased-3f9a1c"
APPENDER = """
import sys, time
from listory.core.changes import Add, make_row
from listory.core.model import Feature
from listory.history.rows import RowBuilder
from listory.history.table import HistoryTable

location, name, gone = sys.argv[1:]
table, follows = HistoryTable(location), Feature("user", "follows")
for number in range(150):
    rows = RowBuilder()
    for entity_id, at in (name, number), (name, max(0, number - 1)), (gone, number):
        rows.add([Add(follows, entity_id, [make_row(follows, "x", at * 10**6)])])
    table.append(rows.table())
    time.sleep(0.15)
"""
COMPACTOR = """
import asyncio, contextlib
from listory.config import load_settings
from listory.history.compaction import rewriting
from listory.history.compaction.run import Compaction
from listory.history.files import Overtaken
from listory.stores import configured_store

rewriting.COMMIT_FILES = 3
settings = load_settings()


async def compact():
    store = configured_store(settings)
    while True:
        with contextlib.suppress(Overtaken):
            await Compaction(settings, store).run()
        print("compacted", flush=True)


asyncio.run(compact())
"""


def test_an_erased_id_leaves_a_bucket(tmp_path, seaweed, s3_location):
    kept = Kept(tmp_path, s3_location)
    kept.write(kept.add(FOLLOWS, GONE, "x", 1), kept.add(SEEN, "ada", "s", 1), to_store=False)
    kept.write(kept.add(FOLLOWS, "ada", GONE, 1), removal_request(GONE, 5), to_store=False)
    verify = "erase", "user", GONE, "--verify", "--store-only"
    assert "2 rows of history, in user.follows" in kept.run(*verify, status=1).stdout
    kept.write(removal_request(GONE, 5), to_history=False)
    assert json.loads(kept.run("history", "compact", "--json").stdout)["files_deleted"] == 2
    assert GONE.encode() not in all_bytes(seaweed.contents(s3_location))
    assert list(kept.rows()) == [("add", SEEN, "ada", "s", 1)]


@pytest.mark.slow_fault
@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_compactions_that_race_and_are_killed_lose_no_append(project, request, place):
    location = request.getfixturevalue("s3_location") if place == "bucket" else "history"
    kept = Kept(project.folder, location)
    kept.write(removal_request(GONE, 5))
    names, choose = ["ada", "bob"], random.Random(1)
    arguments = "-c", APPENDER, kept.settings.history
    appenders = [project.start(*arguments, name, GONE, program=sys.executable) for name in names]
    steady = project.start("-c", COMPACTOR, program=sys.executable)
    while any(one.poll() is None for one in appenders):
        victim = project.start("-c", COMPACTOR, program=sys.executable)
        victim.logs("compacted")
        time.sleep(choose.random())
        assert victim.poll() is None
        victim.kill()
    assert [one.poll() for one in (*appenders, steady)] == [0, 0, None]
    steady.kill()
    steady.wait()
    kept.run("history", "compact", "--grace", "0s")
    rows = kept.rows("entity_id", "timestamp")
    assert rows == Counter((name, n - START // SECOND) for name in names for n in range(150))
    contents = request.getfixturevalue("seaweed").contents if place == "bucket" else files_under
    assert GONE.encode() not in all_bytes(contents(kept.settings.history))


@pytest.mark.slow_fault
def test_dev_takes_an_erased_user_off_the_disk_by_itself(project):
    turn_on(project)
    project.serve("dev")
    event = json.dumps({"user_id": GONE, "story_id": "s1", "timestamp": START})
    project.run("send", "reads", "-", "--wait", stdin=event)
    eventually(lambda: rows_in(project, "entity_id"))
    assert (
        "until listory history compact has run"
        in project.run("erase", "user", GONE, "--wait").stdout
    )
    eventually(lambda: not list(project.folder.glob("history/part-*")))
    eventually(lambda: "nothing to sweep" in project.run("sweep").stdout)
    project.run("erase", "user", GONE, "--verify", "--strict")
    assert GONE.encode() not in all_bytes(files_under(project.settings.history))


@pytest.mark.slow_fault
def test_a_cql_store_is_rebuilt_and_seeds_the_same_history(tmp_path, servers):
    kept = Kept(tmp_path / "old")
    kept.write(*kept.random_events(3, 200))
    new = Kept(tmp_path / "new", kept.settings.history, ready_keyspace(servers))
    new.run("history", "rebuild")
    seeded = Kept(tmp_path / "seeded", store=new.url)
    seeded.run("history", "seed")
    again = Kept(tmp_path / "again", seeded.settings.history)
    again.run("history", "rebuild")
    kept.on_store(sweep)
    assert table(kept.url, ITEMS) == table(new.url, ITEMS) == table(again.url, ITEMS) != []


@pytest.mark.slow_fault
def test_verify_warns_of_history_workers_that_are_behind_and_a_replay_brings_requests(on_kafka):
    turn_on(on_kafka)
    on_kafka.run("apply")
    on_kafka.run("erase", "user", GONE)
    on_kafka.run("replay", "removals")
    verify = "erase", "user", GONE, "--verify"
    on_kafka.run("sweep")
    assert "Markers: 1 with the id" in on_kafka.run(*verify).stdout
    quick = {"LISTORY_WORKER__HISTORY_INTERVAL": "1s"}
    eventually(lambda: "its history workers have yet" in on_kafka.run(*verify, env=quick).stderr)
