"""erase's receipt, its --file and --verify, export and explain, as commands."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

import listory
from listory import Item
from listory.engine import unswept
from pipeline.ops.privacy import erasure, remains, retention
from tests.support.moving import notes
from tests.support.project import Project

HISTORY, FRIENDS = "user.reading_history", "member.friends"
DECLARED = """
[[lists]]
entity = "member"
name = "friends"
ttl = "never"
value_entity = "member"
detail_entities = { club = "club" }

[[lists]]
entity = "seat"
name = "likes"
ttl = "never"

[[streams.likes.routes]]
feature = "seat.likes"
entity_id = ["kind", "user_id"]
value = "kind"
"""


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("privacy")) as project:
        project.append(DECLARED)
        project.serve("dev")
        yield project


@pytest.fixture
def store(dev):
    with listory.connect(dev.settings.store) as connected:
        yield connected


@pytest.fixture
def impatient(monkeypatch):
    """The command does not wait for servers' refresh, which other tests show."""
    monkeypatch.setattr(unswept, "REFRESH_SECONDS", 0)


def as_json(project, *arguments, **options):
    return json.loads(project.run(*arguments, "--json", **options).stdout)


def test_no_server_shows_the_id_once_the_command_has_returned(dev, store):
    store.add_list_items(FRIENDS, "bob", [Item("ada"), Item("cy")])
    store.add_list_items(FRIENDS, "ada", [Item("bob")])
    with listory.connect(dev.url) as server:
        assert len(server.get_list_items(FRIENDS, "bob")) == 2
        receipt = as_json(dev, "erase", "member", "ada", "--wait")
        assert [item.value for item in server.get_list_items(FRIENDS, "bob")] == ["cy"]
    assert (receipt["status"], receipt["removed"]) == ("erased", {FRIENDS: 1})
    places = {one["place"] for one in receipt["remains"]}
    assert places == {"others_items", "markers", "topic", "disks", "backups"}


def test_it_waits_out_the_servers_refresh(dev, monkeypatch):
    """On a busy machine the command takes that long anyway, so the test above cannot tell."""
    pauses = []
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append)
    monkeypatch.setattr(erasure, "time", clock)
    monkeypatch.setattr(unswept, "REFRESH_SECONDS", 1000)
    dev.run("erase", "member", "anyone", "--wait")
    assert 900 < sum(pauses) <= 1000


def test_a_mistyped_id_is_not_called_erased_but_leaves_its_marker(dev, store, impatient):
    in_flight = Item("x")
    printed = dev.run("erase", "member", "typo", "--wait").stdout
    assert printed.startswith("Nothing was found in the member's own lists.")
    assert "Erased" not in printed
    store.add_list_items(FRIENDS, "typo", [in_flight])
    assert store.get_list_items(FRIENDS, "typo") == []


def test_a_takedown_for_ever_of_what_has_no_lists_of_its_own(dev, store, impatient):
    printed = dev.run("erase", "club", "chess", "--forever", "--wait").stdout
    assert "no club has lists of its own" in printed
    store.add_list_items(FRIENDS, "di", [Item("ed", details={"club": "chess"})])
    assert store.get_list_items(FRIENDS, "di") == []


def test_without_waiting_it_needs_no_store_and_claims_only_sent(dev):
    nowhere = {"LISTORY_STORE": "sqlite:///no/such/folder.db"}
    assert dev.run("erase", "member", "x", env=nowhere).stdout == "The erasure was sent.\n"
    receipt = as_json(dev, "erase", "member", "--file", "-", stdin="m1\nm2\n", env=nowhere)
    assert (receipt["status"], receipt["ids"], receipt["removed"]) == ("sent", 2, {})


def test_empty_lists_in_another_store_than_the_workers_prove_nothing(dev, tmp_path):
    with listory.connect(url := f"sqlite:///{tmp_path}/other.db") as other:
        other.create_list(FRIENDS, ttl="never")
    line = dev.refuses("erase", "member", "x", "--wait", env={"LISTORY_STORE": url})
    assert "this store has no marker of it" in line


def test_a_file_is_erased_in_batches_and_again(dev, store, impatient, monkeypatch):
    monkeypatch.setattr(erasure, "IDS_AT_ONCE", 3)
    fast = datetime.now(UTC) + timedelta(seconds=50)
    for member, item in (("f1", Item("x")), ("f5", Item("x", fast)), ("kept", Item("x"))):
        store.add_list_items(FRIENDS, member, [item])
    file = dev.write("ids.txt", "".join(f"f{n}\n" for n in range(1, 6)))
    before = as_json(dev, "erase", "member", "--file", file, "--verify", status=1)
    assert [(one["place"], one["ids"]) for one in before["held"]] == [("own_items", ["f1", "f5"])]
    first, again = (as_json(dev, "erase", "member", "--file", file, "--wait") for _ in range(2))
    assert (first["ids"], first["ids_found"], first["not_found"]) == (5, 2, ["f2", "f3", "f4"])
    assert again["status"] == "nothing_found"
    assert [len(store.get_list_items(FRIENDS, id_)) for id_ in ("f1", "f5", "kept")] == [0, 0, 1]


def test_a_file_that_was_cut_off_goes_on_from_where_it_was(dev, store, impatient, monkeypatch):
    def send(self, erasures):
        if "r3" in erasures and not sent.count("cut"):
            sent.append("cut")
            raise KeyboardInterrupt
        sent.extend(erasures)
        real_send(self, erasures)

    sent, real_send = [], erasure.Erasure._send
    monkeypatch.setattr(erasure, "IDS_AT_ONCE", 2)
    monkeypatch.setattr(erasure.Erasure, "_send", send)
    for member in ("r1", "r3"):
        store.add_list_items(FRIENDS, member, [Item("x")])
    command = "erase", "member", "--wait", "--file", dev.write("r.txt", "r1\nr2\nr3\n")
    dev.run(*command, status=1)
    (note,) = notes(dev.settings.store, "erasing").values()
    assert b"r2" not in base64.b64decode(note)
    dev.run("erase", "member", "1", "--verify", "--store-only")  # The note has a count of 1.
    receipt = as_json(dev, *command)
    assert sent == ["r1", "r2", "cut", "r3"]
    assert (receipt["ids"], receipt["removed"]) == (3, {FRIENDS: 2})
    assert notes(dev.settings.store, "erasing") == {}


def test_a_store_that_fails_after_one_batch_does_not_stop_the_rest(
    dev, store, impatient, monkeypatch
):
    async def refuse(*_):
        raise listory.StoreError("the disk has failed")

    monkeypatch.setattr(erasure, "IDS_AT_ONCE", 1)
    monkeypatch.setattr(erasure, "erasure_times", refuse)
    store.add_list_items(FRIENDS, "h2", [Item("x")])
    receipt = as_json(dev, "erase", "member", "--file", dev.write("h.txt", "h1\nh2\n"), "--wait")
    assert (receipt["status"], receipt["ids"]) == ("applied", 2)
    assert store.get_list_items(FRIENDS, "h2") == []


def test_a_bad_line_stops_a_file_before_anything_is_sent(dev):
    _, before = dev.offsets("removals")
    assert "line 3" in dev.refuses("erase", "member", "--file", "-", stdin="g1\ng2\ng3,g4\n")
    assert dev.offsets("removals")[1] == before


def test_a_dead_letter_is_on_the_receipt_and_fails_the_proof(dev, impatient):
    user = uuid4().hex
    assert as_json(dev, "erase", "user", user, "--verify")["never_erased"] == [user]
    dev.produce("reads", [dev.read_record("s", user_id=user, timestamp=4 * 10**15)])
    dev.drain("reads")
    (letter,) = as_json(dev, "explain", HISTORY, user)["dead_letters"]
    assert (letter["reason"], letter["state"]) == ("future_timestamp", "open")
    assert json.loads(dev.run("export", "user", user).stdout)["dead_letters"] == [letter]
    assert "1 dead letter of reads" in dev.run("erase", "user", user, "--verify", status=1).stdout
    dev.run("erase", "user", user, "--verify", "--store-only")
    assert "in 1 dead letter of reads" in dev.run("erase", "user", user, "--wait").stdout


def test_an_explanation_has_the_routes_and_lag_that_bear_on_the_list(on_kafka):
    on_kafka.run("apply")
    on_kafka.produce("reads", [on_kafka.read_record("s")] * 2)
    result = as_json(on_kafka, "explain", HISTORY, "u")
    feeds = {
        feed["stream"]: (len(feed["routes"]), feed["lag_records"]) for feed in result["streams"]
    }
    assert feeds == {"reads": (1, 2), "removals": (0, 0)}
    assert any("reads has 2 records" in reason for reason in result["reasons"])


def test_each_topic_is_given_the_retention_that_kafka_has_for_it(on_kafka):
    on_kafka.create_topic("reads", {"retention.ms": "172800000", "segment.ms": "3600000"})
    found = {one.name: one for one in remains.in_topics(on_kafka.settings)}
    reads = found[on_kafka.topic("reads")]
    assert reads.until == "for 2d, and up to 1h more on an open segment"
    assert round((reads.expires_at - datetime.now(UTC)) / timedelta(hours=1)) == 49
    assert "did not tell" in found[on_kafka.topic("likes")].until


@pytest.mark.parametrize(
    "config",
    [
        {"retention.ms": "-1"},
        {"retention.ms": str(2**63 - 1)},
        {"retention.ms": "1000", "cleanup.policy": "compact"},
    ],
)
def test_a_topic_that_never_expires_gets_no_date(config):
    assert retention.lifetime(config).at_most is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("erase member", "either an ID or --file"),
        ("erase member m --file ids", "either an ID or --file"),
        ("erase member m --forever --at 2026-01-01", "either --at or --forever"),
        ("erase member m --verify --forever", "--verify changes nothing"),
        ("erase member --file absent.txt", "No such file"),
        ("erase members m --verify", "did you mean member?"),
        ("export members m", "did you mean member?"),
        ("explain member.frends m", f"did you mean {FRIENDS}?"),
    ],
)
def test_a_mistake_is_one_sentence(dev, arguments, message):
    assert message in dev.refuses(*arguments.split())


@pytest.mark.usefixtures("impatient")
def test_strict_fails_on_a_mistyped_id(dev, store):
    store.add_list_items(HISTORY, "spelt", [Item("a")])
    dev.run("erase", "user", "Spelt", "--verify", "--strict", "--store-only", status=1)
    dev.run("erase", "user", "Spelt", "--wait", "--strict", status=1)
    assert (
        "What remains of user 'spelt'"
        in dev.run("erase", "user", "spelt", "--wait", "--strict").stdout
    )


def test_features_under_composite_ids_are_named_as_left(dev, impatient):
    line = "seat.likes is kept under composite ids, of which user_id is a part, until you erase"
    for options in (["--verify"], ["--verify", "--store-only"], ["--wait"]):
        assert line in dev.run("erase", "user", "314", *options).stdout
    assert "composite" not in dev.run("erase", "story", "314", "--verify", "--store-only").stdout
