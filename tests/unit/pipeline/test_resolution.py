"""Events of other schema versions: promotions, defaults and logical types."""

import json
from uuid import UUID

import pytest

from listory import InvalidInput
from listory.formats.avro.schema import AvroSchema
from listory.runtime.clock import SYSTEM_CLOCK
from pipeline.ops.apply import evolution
from pipeline.processing.router import Router
from tests.support.routes import ADD, AT, MICROS, MILLIS, Rig, record

ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
DATE = {"type": "int", "logicalType": "date"}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
TEXT_UUID = {"type": "string", "logicalType": "uuid"}
FIXED = {"type": "fixed", "name": "Id", "size": 16}
FIXED_UUID = FIXED | {"logicalType": "uuid"}
KIND = {"type": "enum", "name": "Kind", "symbols": ["FOLLOW", "UNFOLLOW"]}
FOLLOW = ADD + 'when = { kind = "FOLLOW" }'
UNFOLLOW = ADD + 'action = "remove"\nwhen = { kind = "UNFOLLOW" }'


def inner(**types):
    return record("Inner", user=None, timestamp=None, **types)


def with_last(schema, **attributes):
    """Gives the schema's last field a default or aliases."""
    schema["fields"][-1] |= attributes
    return schema


def item(value, details=""):
    return [("u", MICROS, value, details)]


@pytest.mark.parametrize(
    ("old", "new", "written", "stored"),
    [
        ("bytes", "string", "zoë".encode(), '"zoë"'),
        ("bytes", ["null", "string"], b"\xff", '"/w=="'),
        ("string", "bytes", "alice", '"YWxpY2U="'),
        ("int", "double", 7, "7.0"),
        ("long", "float", 2**24 + 1, "16777216.0"),
        (["null", "int"], ["double", "long"], 7, "7"),
        ("int", DATE, 20455, '"2026-01-02"'),
        ("string", TEXT_UUID, str(ID).upper(), f'"{ID}"'),
        ("string", TEXT_UUID, "anonymous", '"anonymous"'),
        (["null", FIXED], ["null", FIXED_UUID], ID.bytes, f'"{ID}"'),
        (
            {"type": "map", "values": "int"},
            {"type": "map", "values": "double"},
            {"a": 1},
            '{"a":1.0}',
        ),
        (
            ["null", inner(gone="int", id="bytes")],
            ["null", with_last(inner(key="string"), aliases=["id"])],
            {"gone": 1, "id": b"a"},
            '{"key":"a"}',
        ),
        (inner(), with_last(inner(day=DATE), default=1), {}, '{"day":"1970-01-02"}'),
    ],
)
def test_an_old_value_is_stored_and_removed_as_the_declared_type(
    tmp_path, old, new, written, stored
):
    rig = Rig(tmp_path, [record(value=new)], ADD, ADD + 'action = "remove"')
    # A schema that differs only in a logical type needs a fingerprint of its own.
    changes = rig.theirs(record(value=old, spare="null"), value=written)
    assert changes == item(stored) + item(stored, "removal")


@pytest.mark.parametrize(("old", "new", "warned"), [("bytes", "string", 1), ("int", "long", 0)])
async def test_apply_warns_of_a_type_that_changes_the_stored_form(
    tmp_path, store, old, new, warned
):
    rig = Rig(tmp_path, [record(user=new, value="int")], ADD)
    applied = AvroSchema(json.dumps(record(user=old, value="int")), "applied")
    (step,) = evolution.store_steps(rig.interpreter.schemas, [applied], store)
    assert [warning[:24] for warning in step.warnings] == ["the type of user changes"] * warned


def test_ids_tests_and_elements_are_resolved_but_a_time_keeps_its_unit(tmp_path):
    def version(text, time):
        return record(user=text, timestamp=time, kind=text, value={"type": "array", "items": text})

    route = FOLLOW.replace('"value"', '"value[]"')
    rig = Rig(tmp_path, [version("string", MILLIS)], route, stream='timestamp_unit = "s"')
    event = {"user": b"u", "timestamp": MICROS // 10**6, "kind": b"FOLLOW", "value": [b"alice"]}
    assert rig.theirs(version("bytes", "long"), **event) == item('"alice"')


def test_details_keep_the_fields_that_a_newer_producer_adds(tmp_path):
    route = ADD + 'details = { more = "more" }'
    rig = Rig(tmp_path, [record(value="int", more=inner(a="double"))], route)
    newer = record(value="int", more=inner(a="int", b="int"))
    changes = rig.theirs(newer, value=1, more={"a": 1, "b": 2})
    assert changes == item("1", '{"more":{"a":1.0,"b":2}}')


@pytest.mark.parametrize(
    ("type_", "default", "stored"),
    [
        (DATE, 20455, '"2026-01-02"'),
        ([MILLIS, "null"], 0, '"1970-01-01T00:00:00+00:00"'),
        (PRICE, "\x00\x96", '"1.50"'),
        ("bytes", "\xff", '"/w=="'),
        (["bytes", "string"], "a", '"YQ=="'),
        ("double", 7, "7.0"),
        ([FIXED_UUID, "null"], ID.bytes.decode("latin-1"), f'"{ID}"'),
        ({"type": "array", "items": DATE}, [0], '["1970-01-01"]'),
        (
            with_last(inner(a="bytes", b=DATE), default=0),
            {"a": "a"},
            '{"a":"YQ==","b":"1970-01-01"}',
        ),
    ],
)
def test_a_default_is_one_value_for_old_events_and_for_new(tmp_path, type_, default, stored):
    rig = Rig(tmp_path, [with_last(record(value=type_), default=default)], ADD)
    assert rig.theirs(record()) == rig.ours() == item(stored)


@pytest.mark.parametrize("type_", [TEXT_UUID, FIXED_UUID, ["null", FIXED_UUID]])
@pytest.mark.parametrize(
    "given", [ID, str(ID), str(ID).upper(), ID.hex, ID.bytes, "D4+tW9nLRp+hZXCGdyiVDg=="]
)
def test_a_uuid_is_one_id_however_it_is_held_or_spelt(tmp_path, type_, given):
    rig = Rig(tmp_path, [record(user=type_, value="int")], ADD)
    assert rig.ours(user=given, value=1) == [(str(ID), MICROS, "1", "")]


@pytest.mark.parametrize(
    ("type_", "given", "stored"),
    [
        (PRICE | {"scale": 127}, b"a", '"YQ=="'),
        (PRICE | {"precision": "4"}, b"a", '"YQ=="'),
        (PRICE | {"scale": -1}, b"a", '"YQ=="'),
        ({"type": "bytes", "logicalType": "decimal"}, b"a", '"YQ=="'),
        (PRICE | FIXED | {"size": 1}, b"a", '"YQ=="'),
        (FIXED_UUID | {"size": 1}, b"a", '"YQ=="'),
        (FIXED | {"size": 1, "logicalType": "duration"}, b"a", '"YQ=="'),
        (DATE | {"type": "string"}, "soon", '"soon"'),
        ({"type": "string", "logicalType": "varchar"}, "a", '"a"'),
    ],
)
def test_an_invalid_logical_type_is_read_as_its_underlying_type(tmp_path, type_, given, stored):
    rig = Rig(tmp_path, [record(value=type_)], ADD)
    assert rig.ours(value=given) == item(stored)
    assert rig.interpreter.schemas.current[0].in_avro_package.name == "Event"  # as apply needs


@pytest.fixture
def follows(tmp_path):
    schema = with_last(record(value="int", kind=KIND), default="FOLLOW")
    return Rig(tmp_path, [schema], FOLLOW, UNFOLLOW)


def test_a_default_decides_for_a_version_from_before_the_field(follows):
    assert follows.theirs(record(value="int", app="string"), value=1, app="web") == item("1")


def test_a_renamed_field_is_found_by_its_alias_or_else_refused(follows):
    aliased = with_last(record(value="int", action=KIND), aliases=["kind"])
    assert follows.theirs(aliased, value=1, action="UNFOLLOW") == item("1", "removal")
    with pytest.raises(InvalidInput, match="has no kind, but its verb is 'UNFOLLOW'"):
        follows.theirs(record(value="int", verb=KIND), value=1, verb="UNFOLLOW")


@pytest.mark.parametrize("is_later", [False, True])
def test_no_default_decides_for_an_unknown_or_a_later_version(follows, is_later):
    declared = follows.interpreter.schemas.current
    router = Router(follows.interpreter.stream, declared)
    writer = AvroSchema(json.dumps(record(value="int", undo="boolean")), "theirs")
    writer.predecessors = declared if is_later else None
    event = {"user": "u", "timestamp": AT, "value": 1, "undo": True}
    with pytest.raises(InvalidInput, match="theirs has no kind, which a removal depends on"):
        router.changes(writer, event, follows.settings.declared, SYSTEM_CLOCK.now())
    assert router.removes(writer, event)


def test_a_misspelt_removal_is_logged_once(tmp_path, caplog):
    rig = Rig(tmp_path, [record(value="int", kind="string")], FOLLOW, UNFOLLOW)
    for kind in ("BLOCK", "Unfollow ", "unfollow"):
        assert rig.ours(value=1, kind=kind) == []
    (message,) = caplog.messages
    assert "kind is 'Unfollow ' remove nothing from user.a" in message
