"""`remove` and `erase` claim only what they have seen."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import confluent_kafka
import pytest
from typer.testing import CliRunner

import listory
from pipeline.cli import app
from pipeline.dev import embedded
from pipeline.ops import erasing
from tests.support.project import Project

HISTORY = "user.reading_history"


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("erasing")) as project:
        project.edit('ttl = "180d"', 'ttl = "180d"\ncache = "5s"')
        project.serve("dev")
        yield project


@pytest.fixture
def user(dev, monkeypatch):
    """One who has read "s" just now, and again by a clock that runs 55 s fast."""
    monkeypatch.chdir(dev.folder)
    user, now = uuid4().hex, datetime.now(UTC)
    items = [listory.Item("s", now + timedelta(seconds=ahead)) for ahead in (-1, 55)]
    with listory.connect(dev.settings.store) as store:
        store.add_list_items(HISTORY, user, items)
    return user


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def count(dev, user):
    with listory.connect(dev.settings.store) as store:
        return len(store.get_list_items(HISTORY, user))


@pytest.mark.parametrize(
    "command", [f"remove {HISTORY} {{}} s", f"remove {HISTORY} {{}} --all", "erase user {}"]
)
def test_waiting_also_removes_an_item_from_a_fast_clock(dev, user, command):
    done = run(*command.format(user).split(), "--wait")
    assert (done.exit_code, count(dev, user)) == (0, 0)
    if command.startswith("erase"):
        assert f"from their cache of {HISTORY}, for 5s more" in done.stdout
    else:
        assert f"from their cache of {HISTORY} for 5s more" in done.stderr
    assert (done.stdout + done.stderr).count("from their cache") == 1


def test_a_time_that_was_given_is_kept_to(dev, user):
    done = run("erase", "user", user, "--wait", "--at", datetime.now(UTC).isoformat())
    assert (done.exit_code, count(dev, user)) == (0, 1)
    assert "items timed after --at stay" in done.stderr


def test_a_value_in_quotes_gets_a_hint(dev, user):
    assert "add --json-value" in run("remove", HISTORY, user, '"s"').stderr


def test_a_stream_that_is_behind_is_named(dev, user, monkeypatch):
    """No worker consumes the new stream, so an item from a fast clock may be waiting in it."""
    monkeypatch.setattr(erasing, "CATCH_UP_SECONDS", 0.5)
    config = dev.config.read_text() + (
        '[streams.idle]\ntopic = "reads"\nschema = "schemas/read.avsc"\n[[streams.idle.routes]]\n'
        f'feature = "{HISTORY}"\nentity_id = "user_id"\nvalue = "story_id"'
    )
    monkeypatch.setenv("LISTORY_CONFIG", str(dev.write("more.toml", config)))
    dev.produce("reads", [dev.read_record("s")])
    dev.drain("reads")
    (warning,) = [
        line for line in run("erase", "user", user, "--wait").stderr.splitlines() if "fast" in line
    ]
    assert warning.startswith("Warning: idle has events that its workers have not stored")


def test_events_for_a_deleted_feature_are_not_called_stored(dev):
    row = {"user_id": "u", "story_id": "s", "timestamp": datetime.now(UTC).isoformat()}
    dev.run("features", "delete", "user.likes")
    sent = dev.run("send", "likes", dev.write("like.jsonl", row), "--wait")
    assert ("1 item sent" in sent.stdout, "user.likes is skipped" in sent.stderr) == (True, True)
    assert "user.likes is skipped" in dev.run("status", "likes", "--strict", status=1).stdout
    assert "listory replay likes" in dev.run("features", "restore", "user.likes").stdout


def test_an_item_that_stays_is_a_failure(dev, user, monkeypatch, tmp_path):
    monkeypatch.setenv("LISTORY_STORE", f"sqlite:///{tmp_path}/not-the-workers.db")
    with listory.connect() as store:
        store.create_list(HISTORY, ttl="180d", value_type="string")
        store.add_list_items(HISTORY, user, [listory.Item("s")])
    done = run("erase", "user", user, "--wait")
    assert "the store still has a matching item" in str(done.exception)
    assert done.stdout == ""


def test_a_store_that_cannot_be_read_is_not_called_erased(dev, user, monkeypatch, tmp_path):
    monkeypatch.setenv("LISTORY_STORE", f"sqlite:///{tmp_path}/empty.db")
    done = run("erase", "user", user, "--wait")
    assert (done.exit_code, done.stdout) == (0, "The erasure was applied.\n")
    assert "items timed after it would stay, and were not looked for" in done.stderr


@pytest.mark.parametrize(
    "command", [["erase", "user", "u", "--wait"], ["remove", HISTORY, "u", "s"]]
)
def test_a_removal_that_kafka_never_acknowledged_fails(project, monkeypatch, command):
    broker, publish = embedded.broker(), confluent_kafka.Producer.produce
    address = broker.__enter__()
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv(embedded.BROKER_VARIABLE, address)
    monkeypatch.setenv("LISTORY_KAFKA__DELIVERY_TIMEOUT", "1s")
    for dead in (False, True):
        client = confluent_kafka.Producer({"bootstrap.servers": address})
        client.list_topics(project.topic("removals", dead), timeout=30)

    class Unlucky(confluent_kafka.Producer):
        def produce(self, *arguments, **options):
            broker.__exit__(None, None, None)  # after it has answered for the topic
            publish(self, *arguments, **options)

    monkeypatch.setattr(confluent_kafka, "Producer", Unlucky)
    done = run(*command)
    assert isinstance(done.exception, listory.DeliveryError)
    assert done.stdout == ""
