"""What a newcomer is likely to write either works, or is answered with what to write."""

import re

import numpy as np
import pytest

from listory import Column, ConfigError, CountQuery, InvalidInput, ListQuery, composite_id
from tests.support.routes import ADD, Rig, record
from tests.support.small_world import READERS, small_world

SCHEMAS = [record(site="string", value="string")]


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: ListQuery("user.a", "u"), "write ['u'], or for a table's column, Column('u')"),
        (lambda: CountQuery("user.a", ["u"], "film"), "Column('film')"),
        (lambda: ListQuery("user.a", [Column("u")]), "entity_ids takes Column('u') by itself"),
        (lambda: ListQuery("user.a", [Column("site"), Column("u")]), "add a joined column"),
        (lambda: composite_id("uk", Column("u")), "build a joined column"),
        (lambda: composite_id(np.array([1]), np.array([2])), "build a joined column"),
        (lambda: composite_id("uk", 1.5), "an entity id is text or an integer"),
    ],
)
def test_in_python(slip, advice):
    with pytest.raises(InvalidInput, match=re.escape(advice)):
        slip()


@pytest.mark.parametrize(
    ("route", "advice"),
    [
        (ADD + 'details = { action = "click" }', 'write { const = "click" }'),
        (ADD.replace('"value"', '"yes"'), 'write { const = "yes" }'),
        (ADD.replace('"value"', '"valeu"'), "(did you mean value?)"),
        (ADD.replace('"user"', '"all"'), 'write { const = "all" }'),
        (ADD.replace('"user"', '"{site}:{user}"'), 'entity_id = ["site", "user"]'),
        (ADD.replace('"user"', '"site:user"'), 'entity_id = ["site", "user"]'),
        (ADD.replace('"user"', '"uk:{user}"'), 'entity_id = [{ const = "prefix" }, "user"]'),
    ],
)
def test_in_a_route(tmp_path, route, advice):
    with pytest.raises(ConfigError, match=f"{re.escape(advice)}$"):
        Rig(tmp_path, SCHEMAS, route)


async def test_text_in_arrays_needs_a_vocabulary(tmp_path):
    async with small_world("store", tmp_path) as world:
        with pytest.raises(InvalidInput, match=r"'ada' is text.*vocabulary=int"):
            await world.client.get_arrays(READERS, [2], 2)


async def test_one_name_is_an_identity_of_one(tmp_path):
    route = ADD + 'details = { action = "site" }'
    settings = Rig(tmp_path, SCHEMAS, route, features='identity = "action"').settings
    assert settings.declared.by_key["user.a"].identity == ("action",)
    async with small_world("store", tmp_path) as world:
        await world.writer.create_list("user.a", ttl="never", identity="action")
        made = {one.key: one.identity for one in await world.writer.list_features()}
        assert made["user.a"] == ("action",)
