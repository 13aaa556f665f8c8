"""`listory worker --history`, by itself and within `listory dev`."""

import asyncio
import json
import signal
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import TopicPartition

import listory
from infra.jvm.process import free_port
from listory.core import times
from listory.history.table import HistoryTable
from listory.kafka import clients
from listory.runtime.clock import SYSTEM_CLOCK
from pipeline.agents.dead_letters import DeadLetterWriter
from pipeline.processing.outcome import Fault
from tests.support.history_tables import rows_in, turn_on, values_in
from tests.support.project import eventually

READS = "user.reading_history"
EARLIER = datetime.now(UTC) - timedelta(hours=1)
HEADER = "user_id,story_id,timestamp\n"


@pytest.fixture
def kept(on_kafka, request):
    """It is on Kafka, with history on, and applied."""
    is_on_s3 = "s3_location" in request.fixturenames
    turn_on(on_kafka, request.getfixturevalue("s3_location") if is_on_s3 else "history")
    on_kafka.append('[worker]\nsession_timeout = "6s"\nhistory_interval = "1s"')
    on_kafka.run("apply")
    return on_kafka


def status_of(project, *options):
    return json.loads(project.run("status", "reads", "--json", *options).stdout)


def fetched(port, path):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as answer:
        return answer.read().decode()
    return ""


@pytest.mark.slow_fault
def test_dev_keeps_history_and_a_wait_includes_it(project):
    turn_on(project)
    project.serve("dev")
    rows = f"{HEADER}u,secret,{EARLIER}\nu,old,2013-01-01"
    project.run("send", "reads", "-", "--wait", stdin=rows)
    assert values_in(project, READS) == ["old", "secret"]
    project.run("remove", READS, "u", "secret", "--wait")
    assert ("request", READS, "u", None) in rows_in(
        project, "kind", "feature", "entity_id", "value"
    )
    assert all(arrived_at > EARLIER for (arrived_at,) in rows_in(project, "arrived_at"))
    with listory.connect(project.settings.store) as store:
        store.add_list_items(READS, "u", [listory.Item("direct")])
    skew = project.run("skew", "--feature", READS, "--json", status=1)
    (found,) = json.loads(skew.stdout)["features"]
    assert (found["verdict"], found["only_in_store"]) == ("skew", 1)


def test_a_killed_worker_loses_nothing(kept):
    stories, port = [f"{number:03}" for number in range(300)], free_port()
    kept.produce("reads", [b"garbage", *map(kept.read_record, stories)])
    # This arrived before its user's erasure and is timed after it, so no marker covers it.
    hour_ago = SYSTEM_CLOCK.now() - 3600 * times.SECOND
    kept.produce("reads", [kept.read_record("early", user_id="gone")], timestamp=hour_ago // 1000)
    with listory.connect(kept.settings.store) as store:
        store.erase("user", "gone", at=times.to_datetime(hour_ago + times.SECOND))

    slow = {"LISTORY_WORKER__HISTORY_INTERVAL": "10m"}
    worker = kept.start("worker", "--history", "reads", "--port", port, env=slow)
    gathered = 'listory_history_events_total{outcome="kept",stream="reads"} 301.0'
    eventually(lambda: gathered in fetched(port, "/metrics"))
    eventually(lambda: 'lag_records{stream="reads"} 302.0' in fetched(port, "/metrics"))
    assert "listory_consumer_lag_seconds{" not in fetched(port, "/metrics")
    worker.kill()
    assert values_in(kept, READS) == []

    kept.start("worker", "--history", "reads")
    (group,) = (found := status_of(kept))["history"]["streams"]
    assert (found["history"]["reachable"], group["name"]) == (True, "reads")
    kept.run("history", "wait", "reads", "--timeout", 90)
    assert values_in(kept, READS) == stories
    assert (kept.values(READS, "u"), kept.offsets("reads")[0]) == ([], 0)
    assert kept.letters("reads") == []


def test_replay_writes_history_with_each_records_arrival(kept):
    kept.produce("reads", [kept.read_record("s")], timestamp=1_700_000_000_000)
    kept.run("replay", "reads", "--history-only", "--feature", READS)
    row = READS, times.to_datetime(1_700_000_000 * times.SECOND)
    assert (rows_in(kept, "feature", "arrived_at"), kept.values(READS, "u")) == ([row], [])
    assert "2 items stored, 2 items written to history" in kept.run("replay", "reads").stdout
    assert rows_in(kept, "feature", "arrived_at").count(row) == 2

    found = status_of(kept)
    assert found["history"]["streams"][0]["lag_records"] == 1
    assert "reads: no history worker is running" in "".join(found["problems"])


def test_nothing_is_reported_saved_or_closed_until_the_table_has_it(kept, monkeypatch):
    def refuse(*_):
        raise listory.ConfigError("the table refuses")

    kept.produce("reads", [kept.read_record("first"), kept.read_record("second")], partition=0)
    letter = kept.records("reads")[0], Fault(0, listory.InvalidInput("mended since"), False)
    asyncio.run(DeadLetterWriter(kept.settings, "reads").write([letter]))
    in_ones = {"LISTORY_WORKER__BATCH_RECORDS": "1"}
    with monkeypatch.context() as patch:
        patch.setattr(HistoryTable, "append", refuse)
        for command in (
            ["backfill", "reads", "-"],
            ["replay", "reads"],
            ["dlq", "replay", "reads"],
        ):
            done = kept.run(*command, stdin=f"{HEADER}u,s,{EARLIER}", env=in_ones, status=1)
            assert (done.stdout, "the table refuses" in done.stderr) == ("", True)
    assert kept.run("dlq", "replay", "reads").stdout.startswith("1 repaired")
    assert values_in(kept, READS) == ["first"]
    kept.run("replay", "reads")
    assert values_in(kept, READS) == ["first", "first", "second"]


@pytest.mark.slow_fault
def test_a_frozen_bucket_is_waited_out_and_never_delays_the_store(kept, s3_location, seaweed):
    port = free_port()
    kept.start("worker", "reads", "removals")
    worker = kept.start(
        "worker", "--history", "reads", "removals", "--processes", 2, "--port", port
    )
    eventually(lambda: fetched(port, "/readyz"))
    assert "ok      history through Kafka" in kept.run("check").stdout
    seaweed.process.send_signal(signal.SIGSTOP)
    try:
        kept.run("send", "reads", "-", "--wait", stdin=f"{HEADER}u,s,{EARLIER}")
        assert kept.values(READS, "u") == ["s"]
        eventually(lambda: "trying again" in worker.log.read_text(), 180)
        eventually(lambda: 'reachable{stream="reads"} 0.0' in fetched(port, "/metrics"), 180)
        assert (fetched(port, "/healthz"), fetched(port, "/readyz")) == ("ok\n", "")
        found = status_of(kept)["history"]
        assert (found["reachable"], found["streams"][0]["workers"]) == (False, 2)
    finally:
        seaweed.process.send_signal(signal.SIGCONT)
    kept.run("history", "wait", "reads")
    assert set(values_in(kept, READS)) == {"s"}


@pytest.mark.slow_fault
def test_a_stop_commits_what_was_gathered_and_lost_offsets_are_reported(kept):
    first, lost, last = map(kept.read_record, ["first", "lost", "last"])
    kept.produce("reads", [first], partition=0)
    worker = kept.start("worker", "--history", env={"LISTORY_WORKER__HISTORY_INTERVAL": "10m"})
    worker.logs("gathered for history")
    worker.terminate()
    assert (worker.wait(30), values_in(kept, READS)) == (0, ["first"])

    kept.produce("reads", [lost, last], partition=0)
    with clients.admin(kept.settings) as admin:
        (done,) = admin.delete_records([TopicPartition(kept.topic("reads"), 0, 2)]).values()
        done.result()
    assert "dropped 1 record that history had not read" in kept.run("status", "reads").stdout
    worker = kept.start("worker", "--history", "reads")
    worker.logs('"offsets_lost": 1')
    kept.run("history", "wait", "reads")
    assert values_in(kept, READS) == ["first", "last"]
