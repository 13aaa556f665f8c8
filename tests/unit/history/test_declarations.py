"""Where history looks for ids, when the store, the configuration and the notes differ."""

from dataclasses import replace
from functools import partial

import pytest

import listory
from listory.config import load_settings
from listory.core.changes import Add, make_row
from listory.core.model import Feature
from listory.history.definitions import remember, remembered
from tests.support.kept_history import FEATURES, Kept, at, request

READERS = Feature("story", "readers")
DECLARED = '[[lists]]\nentity = "story"\nname = "readers"\nttl = "never"\n'


def reader(value, **details):
    return Add(READERS, "s", [make_row(READERS, value, at(1), details or None)])


@pytest.mark.filterwarnings("ignore::listory.TrainingWarning")
def test_ids_are_followed_wherever_any_definition_declares_them(tmp_path):
    kept = Kept(tmp_path, features=f'{FEATURES}{DECLARED}detail_entities = {{ a = "user" }}\n')
    path = tmp_path / "listory.toml"
    path.write_text(path.read_text().replace("{ a =", "{ b ="))
    kept.settings = load_settings(path)
    for declared in {"value_entity": "user"}, {"detail_entities": {"c": "user"}}, {}:
        kept.on_store(partial(remember, feature=replace(READERS, **declared)))
    holding = [reader(name, **{name: "eve"}) for name in "abc"]
    kept.write(reader("ada"), reader("eve"), *holding, request("eve", 5), to_store=False)
    queries = {"readers": listory.ListQuery(READERS.key, listory.Column("story"))}
    labels = {"story": ["s"], "at": [at(9)]}
    table = listory.training_set(labels, queries, "at", time_unit="us", config=kept.settings)
    assert table["readers"].to_pylist() == [["ada"]]
    assert kept.compact().removed == 4


def test_a_place_that_was_filled_keeps_its_entity_type(tmp_path):
    kept = Kept(tmp_path)
    kept.on_store(lambda store: remember(store, replace(READERS, value_entity="user")))
    with pytest.raises(listory.ConfigError, match="give it a new version"):
        kept.on_store(lambda store: remember(store, replace(READERS, value_entity="story")))
    assert kept.on_store(remembered)[READERS.key].value_entity == "user"
