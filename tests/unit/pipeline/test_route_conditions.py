"""A route's `when`, on each type that a schema has and across its versions."""

import json
import math
import re
from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from listory import ConfigError, InvalidInput
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.concurrency import run_blocking
from pipeline.files.options import FileOptions
from pipeline.files.source import Source
from pipeline.ops.audit import AuditingInterpreter
from tests.support.routes import ADD, AT, MICROS, MILLIS, Rig, record
from tests.support.streams import encoder_of

REMOVE = ADD + 'action = "remove"\n'
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
DATE = {"type": "int", "logicalType": "date"}
NANOS = {"type": "long", "logicalType": "timestamp-nanos"}
CLOCK = {"type": "int", "logicalType": "time-millis"}
UUIDS = {"type": "string", "logicalType": "uuid"}
AGENT = {"type": "enum", "name": "Agent", "symbols": ["WEB", "BOT"]}
INTS = {"type": "array", "items": "int"}
ID = UUID(int=0xAB)
SOON = AT + timedelta(seconds=1)


@pytest.fixture
def rig(tmp_path):
    return lambda *arguments, **options: Rig(tmp_path, *arguments, **options)


@pytest.mark.parametrize(
    ("type_", "when", "passing", "failing"),
    [
        ("int", "{ gte = 4 }", [4, 5], [3]),
        ("long", "{ gt = 2.5, lt = 9007199254740993 }", [3, 2**53], [2, 2**53 + 1]),
        ("double", "{ gt = 4.1 }", [4.100000001], [4.1, math.nan, math.inf]),
        ("double", "[4, 4.5]", [4.0, 4.5], [4.25]),
        ("double", "4", [4.0], [4.25]),
        ("double", "{ not = 4 }", [3.0, math.nan], [4.0]),
        (["null", "double"], "{ exists = true }", [0.0], [None, math.nan]),
        ("float", "{ gte = 4.1 }", [4.1, 3e38], [4.099999]),
        ("float", "{ lte = 0.1 }", [0.1], [0.1000001]),
        ("float", "4.1", [4.1], [4.2]),
        (DECIMAL, "{ gte = 4.1 }", [Decimal("4.10")], [Decimal("4.09")]),
        (DECIMAL, "4", [Decimal("4.00")], [Decimal("4.01")]),
        ("string", '{ gte = "m" }', ["m", "z"], ["Z", ""]),
        ("string", "{ gte = 4 }", ["10", "4.0"], ["3", "many"]),
        ("string", "{ gt = 2026-01-02 }", ["2026-01-02T00:00:01Z"], ["2026-01-02T01:00+01", "x"]),
        (["null", "string"], '{ not = ["BOT", "TEST"] }', ["WEB", None], ["BOT", "TEST"]),
        (["null", "string"], "{ exists = false }", [None], [""]),
        (["null", AGENT], '{ not = "BOT", exists = true }', ["WEB"], ["BOT", None]),
        ("boolean", "{ not = true }", [False], [True]),
        (MILLIS, "{ gt = 2026-01-02T01:00:00+01:00 }", [SOON, 2**63 - 1], [AT, -(2**63)]),
        (MILLIS, '{ lte = "2026-01-02" }', [AT], [SOON]),
        (MILLIS, "2026-01-02T00:00:00", [AT], [SOON]),
        (NANOS, "{ gt = 2026-01-02 }", [MICROS * 1000 + 1000], [MICROS * 1000, -5]),
        (DATE, "{ gte = 2026-01-02 }", [date(2026, 1, 2), 2**31 - 1], [date(2026, 1, 1)]),
        (DATE, "2026-01-02", [date(2026, 1, 2)], [date(2026, 1, 3)]),
        (CLOCK, '{ lt = "09:30:00" }', [time(9, 29, 59)], [time(9, 30)]),
        (UUIDS, f'{{ not = "{ID}" }}', [UUID(int=1), ""], [ID, str(ID).upper()]),
        (UUIDS, f'"{ID}"', [ID], [UUID(int=1)]),
        # These mean what they did in the release.
        ("int", "4.0", [4], [5]),
        (["int", "string"], "4", [4], ["4"]),
        ("string", '"2026-01-02"', ["2026-01-02"], ["2026-01-02T00:00:00"]),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_matches(rig, type_, when, passing, failing):
    schema = record(value="int", x=type_)
    routes = rig([schema], ADD + f"when = {{ x = {when} }}")
    assert [x for x in passing + failing if routes.theirs(schema, value=1, x=x)] == passing


@pytest.mark.parametrize(
    ("type_", "unit", "before", "after"),
    [
        ("long", "s", MICROS // 10**6 - 1, MICROS // 10**6),
        ("double", "s", MICROS / 10**6 - 0.5, MICROS / 10**6),
        ("string", "ms", str(MICROS // 1000 - 1), str(MICROS // 1000)),
    ],
)
def test_a_plain_number_is_a_time_where_its_unit_is_set(rig, type_, unit, before, after):
    schema = record(value="int", timestamp=type_)
    when = f'timestamp_unit = "{unit}"\nwhen = {{ timestamp = {{ gte = 2026-01-02 }} }}'
    routes = rig([schema], ADD + when)
    assert routes.theirs(schema, value=1, timestamp=before) == []
    assert routes.theirs(schema, value=1, timestamp=after) == [("u", MICROS, "1", "")]


def test_a_time_is_compared_in_its_writers_unit(rig):
    routes = rig([record(value="int", x=MILLIS)], ADD + "when = { x = { lte = 2026-01-02 } }")
    assert routes.theirs(record(x=NANOS, value="int"), value=1, x=MICROS * 1000)
    when = 'timestamp_unit = "s"\nwhen = { timestamp = { gte = 2026-01-02 } }'
    routes, older = rig([record(value="long")], ADD + when), record(value="int", timestamp="long")
    assert routes.theirs(older, value=1, timestamp=MICROS // 10**6)


def test_an_older_float_is_compared_as_it_was_written(rig):
    routes = rig([record(value="int", x="double")], ADD + "when = { x = { gte = 4.1 } }")
    assert routes.theirs(record(value="int", x="float"), value=1, x=4.1)


def test_elements_are_tested_one_by_one(rig):
    card = record("Card", user=None, timestamp=None, id="int", seen=["null", "double"])
    schema = record(cards={"type": "array", "items": card})
    cards = [{"id": 1, "seen": 0.2}, {"id": 2, "seen": 0.9}, {"id": 3, "seen": None}]
    route = ADD.replace('"value"', '"cards[].id"') + 'when = { "cards[].seen" = { gt = 0.5 } }'
    assert rig([schema], route).ours(cards=cards) == [("u", MICROS, "2", "")]


def test_an_array_that_is_only_tested_gives_one_item_if_any_element_passes(rig):
    routes = rig([record(value="int", x=INTS)], ADD + 'when = { "x[]" = { gt = 0 } }')
    assert routes.ours(value=1, x=list(range(2000))) == [("u", MICROS, "1", "")]
    assert routes.ours(value=1, x=[0]) == routes.ours(value=1, x=[]) == []


@pytest.mark.parametrize(
    ("when", "matches"),
    [("{ exists = false }", True), ('{ not = "BOT" }', True), ("{ exists = true }", False)],
)
def test_a_field_that_an_older_version_lacks_is_absent(rig, when, matches):
    routes = rig([record(value="int", x="string")], ADD + f"when = {{ x = {when} }}")
    assert bool(routes.theirs(record(value="int"), value=1)) == matches


def test_a_default_comes_before_absence_and_a_comparison_needs_its_field(rig):
    new, old = record(value="int", x="string"), record(value="int")
    with pytest.raises(InvalidInput, match="has no field x"):
        rig([new], ADD + 'when = { x = { gt = "A" } }').theirs(old, value=1)
    new["fields"][-1]["default"] = "BOT"
    assert rig([new], ADD + 'when = { x = { not = "BOT" } }').theirs(old, value=1) == []


@pytest.mark.parametrize("when", ["{ exists = false }", "{ not = 5 }", "{ lt = 3 }"])
def test_a_field_renamed_with_no_alias_removes_nothing(rig, when):
    new = record(value="int", stars="int")
    if "lt" in when:
        new["fields"][-1]["default"] = 0
    routes = rig([new], REMOVE + f"when = {{ stars = {when} }}")
    with pytest.raises(InvalidInput, match="has no stars, but its score is 5"):
        routes.theirs(record(value="int", score="int"), value=1, score=5)
    older = record(value="int", note="string")
    assert routes.theirs(older, value=1, note="n") == [("u", MICROS, "1", "removal")]


@pytest.mark.parametrize("as_union", [False, True])
def test_not_rules_out_a_record_type_under_any_of_its_names(rig, as_union):
    types = [record("a.Open", value="int"), record("a.Ping", ["Beat"], value="int")]
    routes = rig([types] if as_union else types, ADD + 'when = { "$type" = { not = "Ping" } }')
    assert routes.ours(value=1, **{"$type": "Open"})
    assert routes.ours(value=1, **{"$type": "Ping"}) == []
    assert routes.theirs(record("b.Beat", value="int"), value=1) == []
    assert routes.theirs(record("New", value="int"), value=1)


def test_a_route_must_fit_a_type_that_it_does_not_rule_out(rig):
    with pytest.raises(ConfigError, match="Open has no field value"):
        rig(
            [record("Open"), record("Ping", value="int")],
            ADD + 'when = { "$type" = { not = "Ping" } }',
        )


def test_an_unknown_record_type_removes_nothing_through_not(rig):
    types = [record("Keep", value="int"), record("Hide", value="int")]
    routes = rig(types, REMOVE + 'when = { "$type" = { not = "Keep" } }')
    assert routes.ours(value=1, **{"$type": "Hide"}) == [("u", MICROS, "1", "removal")]
    with pytest.raises(InvalidInput, match="'Kept', which a removal depends on"):
        routes.theirs(record("Kept", value="int"), value=1)


def branch(name, **fields):
    fields = [{"name": field, "type": type_} for field, type_ in fields.items()]
    return {"type": "record", "name": name, "namespace": "a", "fields": fields}


VIEW = branch("View", story="string")
ACCOUNT = branch("Account", state=["null", "string"], why="string")
INACTIVE = '"what.state" = { not = "ACTIVE" }'


@pytest.mark.parametrize(
    ("what", "when"),
    [
        ([VIEW, ACCOUNT], INACTIVE),
        ([VIEW, ACCOUNT], '"what.state" = { exists = false }'),
        ([VIEW, ACCOUNT], '"what.state.$type" = { not = "string" }'),
        ([VIEW, ACCOUNT], INACTIVE + ', "what.$type" = ["View", "Account"]'),
        ([VIEW, ACCOUNT, "int"], INACTIVE + ', "what.$type" = { not = "View" }'),
        ({"type": "array", "items": [VIEW, ACCOUNT]}, INACTIVE.replace("what", "what[]")),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_route_that_would_remove_on_an_unrelated_branch_is_refused(rig, what, when):
    schema, when = record(value="int", what=what), f"when = {{ {when} }}"
    with pytest.raises(ConfigError, match=r'(View|int) has no what.*rule it out with "what.*type"'):
        rig([schema], REMOVE + when)
    rig([schema], ADD + when)


@pytest.mark.parametrize(
    "when",
    [
        INACTIVE + ', "what.$type" = "Account"',
        INACTIVE + ', "what.$type" = { not = "a.View" }',
        INACTIVE + ', "what.why" = "asked"',
        '"what.state" = { not = "ACTIVE", exists = true }',
    ],
)
def test_a_branch_that_is_ruled_out_removes_nothing(rig, when):
    schema = record(value="int", what=["null", VIEW, ACCOUNT])
    routes = rig([schema], REMOVE + f"when = {{ {when} }}")
    assert routes.theirs(schema, value=1, what={"story": "s"}) == []
    assert routes.theirs(schema, value=1, what={"state": "GONE", "why": "asked"})


def test_a_branch_that_a_writer_brings_is_a_dead_letter_and_removes_nothing(rig):
    when = f"when = {{ {INACTIVE}, value = 1 }}"
    routes = rig([record(value="int", what=["null", ACCOUNT])], REMOVE + when)
    newer = record(value="int", what=["null", ACCOUNT, VIEW])
    with pytest.raises(InvalidInput, match=r"View has no what\.state"):
        routes.theirs(newer, value=1, what={"story": "s"})
    assert routes.theirs(newer, value=2, what={"story": "s"}) == []
    assert routes.theirs(newer, value=1, what={"state": None, "why": ""})


def test_a_new_record_type_that_lacks_the_field_removes_nothing(rig):
    routes = rig([record(value="int", x="int")], REMOVE + "when = { x = { exists = false } }")
    assert routes.theirs(record("New", value="int"), value=1) == []


def test_a_file_that_renames_the_field_removes_nothing(rig, tmp_path):
    schema = record(value="int", stars=["null", "int"])
    schemas = rig([schema], REMOVE + "when = { stars = { not = 5 } }").interpreter.schemas

    def accepted(text):
        (file := tmp_path / "rows").write_text(text)
        source = Source(schemas, schemas.offline_headers(), FileOptions())
        return [row.place[-1] for row in source.records(file, lambda *_: None)]

    with pytest.raises(InvalidInput, match="no header row names stars"):
        accepted("user,value,timestamp,score\nu,1,2026-01-02,5")
    row = {"user": "u", "value": 1, "timestamp": "2026-01-02"}
    rows = row, row | {"score": 5}, row | {"score": 5, "stars": None}
    assert accepted("\n".join(map(json.dumps, rows))) == ["1", "3"]


def test_a_misspelling_that_slips_past_not_is_reported_once(rig, caplog):
    routes = rig([record(value="int", x="string")], REMOVE + 'when = { x = { not = "KEEP" } }')
    for spelling in ("KEEP", "DROP", "keep", "Keep"):
        routes.ours(value=1, x=spelling)
    assert caplog.messages == [
        "events whose x is 'keep' remove from user.a; add that spelling to its route"
    ]


def test_a_load_counts_what_is_out_of_range_as_one_finding(rig):
    schema = record(value="int", x=["null", "double"])
    settings = rig([schema], ADD + "when = { x = { gte = 4 } }").settings
    audit, encoder = (
        run_blocking(AuditingInterpreter.load(settings, "s")),
        encoder_of(settings, "s"),
    )
    for x in (1.5, 2.5, 4.5, None):
        payload = encoder.encode({"user": "u", "timestamp": AT, "value": 1, "x": x})
        audit.changes(payload, settings.declared, SYSTEM_CLOCK.now())
    assert list(audit.findings("row")) == [
        "No route matched x outside { gte = 4 } (2 rows), x = None (1 row)."
    ]


@pytest.mark.parametrize(
    ("type_", "when", "message"),
    [
        ("int", "y = { exists = false }", "has no field y"),
        ("int", "y = { not = 1 }", "has no field y"),
        ("int", 'x = { gte = "4" }', "x is int, which cannot be compared with '4'; leave out the"),
        ("int", "x = 4.5", "x is never 4.5 (it is int)"),
        ("int", 'x = { not = "4" }', "x is never '4' (it is int)"),
        ("long", "x = { gt = 2026-01-02 }", "a time only as the timestamp, with a timestamp_unit"),
        ("boolean", "x = { gt = 0 }", "x is boolean, which cannot be compared with 0"),
        ("double", "x = true", "x is never True"),
        (MILLIS, "x = { gt = 1767312000 }", "give a time such as"),
        (MILLIS, 'x = { gt = "2026-13-01" }', "give a time such as"),
        (CLOCK, 'x = { gt = "9:30" }', "give a time of day"),
        (AGENT, 'x = { not = "BOTS" }', "x is never 'BOTS' (did you mean BOT?)"),
        (AGENT, 'x = { gt = "BOT" }', "list the symbols instead"),
        (UUIDS, f'x = "{str(ID).upper()}"', "in lower case"),
        (INTS, "x = { gt = 1 }", "write x[]"),
        ("int", '"$type" = { not = "Evnt" }', "did you mean Event?"),
        ("int", '"$type" = { exists = true }', "$type takes only names of types, or not"),
        ("int", "x = { gt = 5, lt = 3 }", "when.x: no event can match, as nothing is both gt 5"),
        ("int", "x = { gt = nan }", "when.x: a condition takes"),
        ("int", "x = { gtee = 4 }", "when.x: 'gtee' is not an operator (did you mean gte?)"),
        (
            "int",
            'body.kind = "OPEN"',
            'quote a path that has a dot, as in { "body.kind" = "OPEN" }',
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_condition_that_cannot_work_names_its_place_and_cause(rig, type_, when, message):
    with pytest.raises(ConfigError, match=rf"streams\.s\.routes #1.*{re.escape(message)}"):
        rig([record(value="int", x=type_)], ADD + f"when = {{ {when} }}")
