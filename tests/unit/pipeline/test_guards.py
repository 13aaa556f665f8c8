"""What keeps a load from doing harm, or from hiding what it did."""

import asyncio
import re
import sys
from contextlib import nullcontext

import pytest

from listory import ConfigError, Feature
from listory.config import Stream
from listory.core.definitions import Definitions
from listory.formats.encoder import Encoder
from listory.runtime.clock import SYSTEM_CLOCK
from pipeline.cli import output
from pipeline.ops.audit import AuditingInterpreter
from pipeline.ops.versions import check_spares_earlier_versions
from tests.support.routes import AT, Rig, record
from tests.unit.pipeline.test_resolution import FOLLOW, UNFOLLOW


@pytest.mark.parametrize(
    ("live", "removing", "filled", "harmed"),
    [
        (["", "@2"], ["@2"], "@2", "user.a "),
        (["", "@2"], ["@2"], "", "user.a "),
        (["@9", "@10", "@11"], ["@10"], "@11", "user.a@9 "),
        (["@old", "@new"], ["@new"], "@new", "user.a@old "),
        (["", "@2"], ["", "@2"], "@2", None),
        (["", "@2", "@3"], [""], "@2", None),
        (["@1", "@2", "@3"], ["@1"], "@3", None),
        (["@old", "@new"], ["@old"], "@new", None),
        (["@2"], ["@2"], "@2", None),
    ],
)
def test_filling_a_version_may_not_remove_from_an_earlier_one(live, removing, filled, harmed):
    routes = [
        {"action": action, "feature": f"user.a{version}", "entity_id": "user", "value": "value"}
        for action, versions in (("add", live), ("remove", removing))
        for version in versions
    ]
    stream = Stream(topic="t", routes=routes)
    known = Definitions(Feature.parse(f"user.a{version}", "never") for version in live)
    with pytest.raises(ConfigError, match=f"delete from {harmed}") if harmed else nullcontext():
        check_spares_earlier_versions(stream, f"user.a{filled}", known)


async def findings(folder, events):
    settings = Rig(folder, [record(value="int", kind="string")], FOLLOW, UNFOLLOW).settings
    interpreter = await AuditingInterpreter.load(settings, "s")
    encoder = await Encoder.load(settings, "s")
    for event in events:
        payload = encoder.encode(
            {"user": "u", "timestamp": AT, "value": 1, "kind": "FOLLOW"} | event
        )
        interpreter.changes(payload, settings.declared, SYSTEM_CLOCK.now())
    return list(interpreter.findings("row"))


async def test_values_that_match_no_route_are_named_up_to_a_limit(tmp_path):
    events = [{}, {"user": ""}, {"kind": "Block"}, {"kind": "Unfollow"}, {"kind": "Unfollow"}]
    assert await findings(tmp_path, events) == [
        "No route matched kind = 'Unfollow' (2 rows), kind = 'Block' (1 row)."
    ]
    (many,) = await findings(tmp_path, [{"kind": str(number)} for number in range(50)])
    assert many.endswith("kind = '9' (1 row), and other values.")


async def test_rows_that_are_one_item_are_pointed_out(tmp_path):
    (finding,) = await findings(tmp_path, [{}, {"value": 2}, {"user": "v"}, {}])
    assert finding.startswith("1 of the items had the list, value and time of an earlier one")


async def test_with_no_terminal_progress_is_a_line_with_the_total_or_the_rate(monkeypatch, capsys):
    monkeypatch.setattr(output, "PROGRESS_SECONDS", 0)
    asked = asyncio.Event()
    await output.with_progress(asked.wait(), "rows", lambda: asked.set() or 7000)
    assert re.match(r"rows: 7,000 \([\d,]+ a second\)\n", capsys.readouterr().err)
    assert list(output.progress("ab", "letters", total=2)) == ["a", "b"]
    assert capsys.readouterr().err.endswith("letters: 1 of 2\n")


@pytest.mark.parametrize("name", ["reads_{2026}.csv", "[/a].csv"])
def test_the_progress_bar_shows_a_files_name_as_it_is(name, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(output.progress("ab", name)) == ["a", "b"]
    assert name in capsys.readouterr().err
