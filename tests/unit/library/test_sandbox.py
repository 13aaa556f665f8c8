"""The test kit, as an application's tests use it."""

import asyncio
import os
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import listory
from listory.testing import Sandbox

HISTORY, FOLLOWS, READERS = "user.reading_history", "user.follows", "story.readers"
START = datetime(2020, 1, 1, tzinfo=UTC)
ALSO_ON_READS = """
[[lists]]
entity = "user"
name = "numbered"
ttl = "never"
value_type = "integer"

[streams.numbered]
topic = "reads"
schema = "schemas/read.avsc"
routes = [{ feature = "user.numbered", entity_id = "user_id", value = "story_id" }]
"""


@pytest.fixture
def file(project):
    return project.folder / "listory.toml"


@pytest.fixture
def box(file):
    with Sandbox(file, now=START) as made:
        yield made


def read(box, story, user="u1", **fields):
    box.producer.send("reads", user_id=user, story_id=story, **fields)


def values(box, feature=HISTORY, entity_id="u1"):
    return [item.value for item in box.client.get_list_items(feature, entity_id)]


def test_an_event_takes_every_route_at_the_clocks_time(box):
    read(box, "s1", dwell_ms=7)
    assert box.client.get_list_items(HISTORY, "u1", details=True) == [
        listory.Item("s1", START, {"dwell_ms": 7})
    ]
    assert values(box, READERS, "s1") == ["u1"]
    assert box.clock.now() == START + timedelta(milliseconds=1)


@pytest.mark.parametrize(
    "remove",
    [
        lambda box: box.producer.send("follows", user_id="u1", followed_id="a", kind="UNFOLLOW"),
        lambda box: box.producer.remove(FOLLOWS, "u1", "a"),
        lambda box: box.producer.remove_all(FOLLOWS, "u1"),
        lambda box: box.producer.erase("user", "u1"),
        lambda box: box.producer.erase("user", "a"),
        lambda box: box.client.remove_list_items_with_value(FOLLOWS, "u1", "a"),
        lambda box: box.client.remove_all_list_items(FOLLOWS, "u1"),
        lambda box: box.client.erase("user", "a"),
        lambda box: box.client.erase_many("user", ["a"]),
    ],
)
def test_a_removal_shows_at_once_and_spares_the_next_event(project, file, remove):
    project.edit('ttl = "never"', 'ttl = "never"\ncache = "1h"\ncoherent = true')
    with Sandbox(file, now=START) as box:
        for _ in range(2):
            box.producer.send("follows", user_id="u1", followed_id="a")
            assert values(box, FOLLOWS) == values(box, FOLLOWS) == ["a"]
            remove(box)
            assert values(box, FOLLOWS) == []


def test_with_no_tick_events_share_an_instant(file):
    with Sandbox(file, now=START, tick="0s") as box:
        box.producer.remove(HISTORY, "u1", "s1")
        read(box, "s1")
        assert (values(box), box.clock.now()) == ([], START)


def test_expiry_follows_the_clock_both_ways(box):
    read(box, "old")
    box.clock.set(START + timedelta(days=180, microseconds=-1))
    assert values(box) == ["old"]
    box.clock.advance(timedelta(microseconds=1))
    assert values(box) == []
    box.clock.advance("1d")
    read(box, "other", user="u2")  # A write is when SQLite purges.
    box.clock.set("2020-02-01")
    assert values(box) == ["old"]


def test_windows_follow_the_clock(box):
    def in_the_last_hour():
        counting = listory.AggregateQuery(HISTORY, ["u1"], windows=["1h"], ops=["count"])
        listing = listory.ListQuery(HISTORY, ["u1"], window="1h")
        results = box.client.query({"count": counting, "list": listing})
        return results["count"][0].windows["1h"]["count"], results["list"][0].values

    read(box, "s1")
    box.clock.advance("2h")
    assert in_the_last_hour() == (0, [])
    box.clock.set("2020-01-01T00:30")
    assert in_the_last_hour() == (1, ["s1"])
    box.producer.erase("story", "s1")
    assert in_the_last_hour() == (0, [])


def test_an_erasure_covers_only_up_to_the_time_that_was_set_back(box):
    read(box, "s1")
    box.clock.advance("2h")
    read(box, "s1")
    box.producer.erase("story", "another")
    assert values(box) == ["s1", "s1"]
    box.clock.set("2020-01-01T01:00")
    box.producer.erase("story", "s1")
    assert [item.timestamp.hour for item in box.client.get_list_items(HISTORY, "u1")] == [2]


def test_a_scalar_is_set_at_the_clocks_time(box):
    box.client.set_scalar("user.is_member", "u1", True)
    assert box.client.get_scalar("user.is_member", "u1") is True
    box.producer.send("memberships", user_id="u1", is_member=False)
    assert box.client.get_scalar("user.is_member", "u1") is False


def test_a_dead_letter_raises_with_its_reason(project, file):
    project.edit("[kafka]", 'max_future = "1h"\n[kafka]')
    with Sandbox(file, now=START) as box:
        read(box, "soon", timestamp=START + timedelta(minutes=59))
        with pytest.raises(listory.InvalidInput, match="dead letter of reads.*future") as raised:
            read(box, "late", timestamp=START + timedelta(minutes=61))
        read(box, "anonymous", user="")
        assert (raised.value.reason, values(box)) == ("future_timestamp", ["soon"])


def test_every_stream_of_the_topic_gets_the_event(project, file):
    project.append(ALSO_ON_READS)
    with Sandbox(file) as box:
        read(box, "7")
        with pytest.raises(listory.InvalidInput, match="dead letter of numbered"):
            read(box, "seven")
        assert (values(box), values(box, "user.numbered")) == (["seven", "7"], [7])


def test_events_see_what_the_client_did_to_features(box):
    read(box, "s1")
    box.client.create_list("user.extra", ttl="never")
    box.client.add_list_items("user.extra", "u1", [listory.Item("x", box.clock.now())])
    box.producer.remove("user.extra", "u1", "x")
    assert values(box, "user.extra") == []
    read(box, "s2")
    box.client.delete_list(READERS)
    read(box, "s3")
    assert [one.name for one in box.client.verify_erasure("story", "s3").held] == [HISTORY]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('value = "story_ids[]"', 'value = "story_idz[]"', "streams.impressions.routes #1"),
        ('kind = "UNLIKE"', 'kind = "UNLIKED"', "kind is never 'UNLIKED'"),
        ("[[scalars]]", "[[scalar]]", "unknown setting 'scalar'"),
        ("schemas/like.avsc", "schemas/gone.avsc", "cannot read .*gone.avsc"),
        ('schema = "schemas/like.avsc"', "", 'pass schemas={"likes": '),
    ],
)
def test_a_wrong_file_is_refused_as_the_sandbox_is_made(project, file, old, new, message):
    project.edit(old, new)
    before = set(threading.enumerate())
    with pytest.raises(listory.ConfigError, match=message):
        Sandbox(file)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"now": "noon"}, "'noon' is not a time"),
        ({"now": "1969-01-01"}, "within the years"),
        ({"tick": "-1s"}, "is negative"),
        ({"tick": 5}, "is not a duration"),
        ({"schemas": {"raeds": "x.avsc"}}, "unknown stream 'raeds'.*reads"),
        ({"schemas": ["x.avsc"]}, "maps streams to files"),
    ],
)
def test_a_wrong_argument_is_named(file, arguments, message):
    with pytest.raises(listory.ListoryError, match=message):
        Sandbox(file, **arguments)


def test_it_reaches_no_server_and_needs_no_secret(project, file, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        project.edit('store = "sqlite:///listory.db"', f'store = "scylla://{address}/real"')
        kafka = f'"{address}"\nschema_registry_url = "http://{address}"\nca_file = "gone.pem"'
        project.edit(f'"{project.settings.kafka.bootstrap_servers}"', kafka)
        project.edit('topic = "reads"', 'topic = "reads"\nframing = "registry"\nsubject = "r"')
        project.edit('schema = "schemas/follow.avsc"', "")
        project.append('[cql]\nusername = "its password is in a variable"')
        monkeypatch.setenv("LISTORY_STORE", f"sqlite:///{project.folder}/real.db")
        monkeypatch.setenv("LISTORY_CONFIG", "gone.toml")
        monkeypatch.setenv("LISTORY_STOR", "misspelt")
        monkeypatch.chdir(project.folder)
        before = sorted(project.folder.rglob("*"))
        with Sandbox(schemas={"follows": file.parent / "schemas/follow.avsc"}) as box:
            read(box, "s1")
            box.producer.send("follows", user_id="u1", followed_id="ada")
            with pytest.raises(listory.UnknownFeature):  # The producer asks the store about it.
                box.producer.remove_all("user.unknown", "u1")
            assert (values(box), values(box, FOLLOWS)) == (["s1"], ["ada"])
        assert sorted(project.folder.rglob("*")) == before
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_two_are_independent_and_leave_nothing_behind(file, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(threading.enumerate())
    with Sandbox(file, now=START) as one, Sandbox(file, now=START) as other:
        read(one, "s1")
        other.clock.advance("365d")
        read(other, "s2")
        assert (values(one), values(other), len([*scratch.iterdir()])) == (["s1"], ["s2"], 2)
    one.close()
    with pytest.raises(listory.ListoryError, match="the sandbox is closed"):
        read(one, "s3")
    assert (set(threading.enumerate()) - before, [*scratch.iterdir()]) == (set(), [])


async def test_it_works_in_a_running_loop_and_in_another(file):
    async def application(box):
        async with box.async_client as store:
            return await store.unseen(HISTORY, "u1", ["s1", "s2"])

    with Sandbox(file) as box:
        read(box, "s1")
        assert await application(box) == ["s2"]
        read(box, "s2")
        assert await asyncio.to_thread(asyncio.run, application(box)) == []
        assert values(box) == ["s2", "s1"]


def test_threads_that_share_it_each_see_their_own_writes(box):
    def use(name):
        read(box, name, user=name)
        seen = values(box, entity_id=name)
        box.producer.erase("story", name)
        return seen, values(box, entity_id=name)

    names = [f"n{number}" for number in range(40)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(use, names)) == [([name], []) for name in names]


def test_another_process_is_refused_rather_than_left_waiting(box, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(listory.ListoryError, match="only in the process that made it"):
            read(box, "s1")
