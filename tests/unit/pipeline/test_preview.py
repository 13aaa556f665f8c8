"""`listory route`, which must say what a worker would do."""

import json
import random
from datetime import timedelta

import msgspec
import pytest

from listory import InvalidInput
from listory.core import times
from listory.runtime.concurrency import run_blocking
from pipeline.ops.preview import EVENT_BYTES, parse_event, preview
from tests.support import command
from tests.support.routes import ADD, AT, MICROS, Rig, record

TEXT = times.to_text(MICROS)
CARD = record("Card", user=None, timestamp=None, id=["null", "string"], seen="double")
CARDS = record(cards={"type": "array", "items": CARD})
SEEN = ADD.replace('"value"', '"cards[].id"') + 'when = { "cards[].seen" = { gte = 0.5 } }\n'
FEATURES = '[[scalars]]\nentity = "user"\nname = "b"\nttl = "1d"'
FLAG = 'action = "set"\nfeature = "user.b"\nentity_id = "user"\nvalue = { const = true }\n'
EVENT = {"user": "u", "timestamp": TEXT}


@pytest.fixture
def rig(tmp_path):
    return lambda *arguments, **options: Rig(tmp_path, *arguments, features=FEATURES, **options)


def shown(routes, now=MICROS, stream="s", **event):
    return msgspec.to_builtins(run_blocking(preview(routes.settings, stream, event, now)))


def test_each_element_is_added_skipped_or_passed_over(rig):
    cards = [{"id": "a", "seen": 1}, {"id": None, "seen": 1}] + [{"id": "c", "seen": 0.25}] * 12
    routes = rig([CARDS], SEEN + 'details = { seen = "cards[].seen" }', FLAG)
    result = shown(routes, MICROS + 86_400 * times.SECOND, cards=cards, **EVENT)
    seen, flag = result["routes"]
    item = {"action": "add", "feature": "user.a", "entity_id": "u", "timestamp": TEXT}
    assert result["changes"] == seen["changes"] == [item | {"value": "a", "details": {"seen": 1}}]
    assert [(one["reason"], one["count"]) for one in seen["skipped"]] == [("null_value", 1)]
    mismatch = {"path": "cards[].seen", "found": 0.25, "condition": {"gte": 0.5}}
    assert (seen["mismatches"], seen["more_mismatches"]) == ([mismatch] * 10, 2)
    assert [one["reason"] for one in flag["skipped"]] == ["expired"]


def test_it_shows_the_changes_that_the_interpreter_makes(rig):
    routes = rig([CARDS], SEEN, SEEN.replace("gte", "lt") + 'action = "remove"', FLAG)
    choose = random.Random(3)
    for _ in range(30):
        cards = [{"id": choose.choice("ab"), "seen": choose.random()} for _ in range(3)]
        changes = shown(routes, cards=cards, **EVENT)["changes"]
        assert sorted((c["action"] == "remove", json.dumps(c["value"])) for c in changes) == sorted(
            (kind == "removal", value) for _, _, value, kind in routes.ours(cards=cards)
        )


def test_a_dead_letter_makes_no_change_and_names_the_route_at_fault(rig):
    cards = [{"id": "x" * 5000, "seen": 1}]
    result = shown(rig([CARDS], FLAG, SEEN), cards=cards, **EVENT)
    assert (result["dead_letter"]["reason"], result["changes"]) == ("over_limit", [])
    assert [one["problem"] for one in result["routes"]] == [None, result["dead_letter"]["message"]]


def test_a_route_may_lack_its_fields_or_its_elements(rig):
    routes = rig([CARDS, record("Other", value="int")], SEEN, ADD)
    empty, other = shown(routes, cards=[], **EVENT)["routes"]
    assert (empty["matched"], empty["problem"]) == (False, "cards[] has no elements")
    assert not other["matched"]
    assert "Event has no field value" in other["problem"]


def test_a_removal_on_the_built_in_stream(rig):
    event = {"entity_type": "user", "entity_id": "u", "scope": "LIST", "feature_name": "a"}
    assert shown(rig([CARDS], SEEN), stream="removals", **event)["changes"] == [
        {"action": "remove_all", "feature": "user.a", "entity_id": "u", "timestamp": TEXT}
    ]


def test_what_is_odd_about_an_event_is_noted(rig):
    routes = rig([record(value="int")], ADD)
    assert shown(routes, user="u", value=1, timestamp=MICROS // 10**6, extra=1)["notes"] == [
        "not in the schema, so ignored: 'extra'",
        "its time is in 1970, so its unit is probably wrong",
    ]
    with pytest.raises(InvalidInput, match=r"value is missing \(the schema has no 'valeu'\)"):
        shown(routes, valeu=1, **EVENT)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b" \n", "is empty"),
        (b'{"a": 1,}', "not valid JSON.*column 9"),
        (b"{}\n{}\n", "give one event"),
        (b"[{}]", "one JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (EVENT_BYTES + 1), "over the limit"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_is_no_event(given, message):
    with pytest.raises(InvalidInput, match=message):
        parse_event(given)


def test_the_command_reads_text_a_file_or_a_pipe_and_touches_no_store(rig, tmp_path):
    erase = 'action = "erase"\nfeature = "user"\nentity_id = "user"\ndescription = "a\\u001b[2J"'
    rig([record(note="string")], FLAG.replace("user.b", "user.a").replace("set", "add"), erase)
    event = EVENT | {"note": "n" * 5000}
    (tmp_path / "event.json").write_text(json.dumps(event, indent=2), encoding="utf-16")

    def run(*arguments, stdin=""):
        return command.run_here(["route", "s", *arguments], tmp_path, {}, stdin)

    runs = run(json.dumps(event)), run("event.json"), run("-", stdin=json.dumps(event))
    assert {(one.returncode, one.stdout) for one in runs} == {
        (
            0,
            "#1 add user.a: matches\n"
            f'  adds true to user.a of "u" at {TEXT}\n'
            "#2 erase user (a\\u001b[2J): matches\n"
            f'  erases the user "u" up to {TEXT}\n'
            "It would make 2 changes.\n",
        )
    }
    late = run("--json", json.dumps(event | {"timestamp": str(AT + timedelta(days=99_999))}))
    assert late.returncode == 1
    assert json.loads(late.stdout)["dead_letter"]["reason"] == "future_timestamp"
    assert run("evnt.json").stderr == "listory: 'evnt.json' is neither a JSON object nor a file\n"
    assert not list(tmp_path.glob("*.db"))
