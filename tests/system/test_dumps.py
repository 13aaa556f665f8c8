"""`dump`, `load` and `copy` as an operator runs them."""

import asyncio
import json
import shutil
import stat

import pyarrow.parquet
import pytest

import listory
from infra.project import eventually
from pipeline.ops.moving import dump_writer, move
from pipeline.ops.moving.jobs import dump_store, load_store
from pipeline.ops.moving.report import MoveOptions, MoveReport
from tests.support.moving import content, fill, notes, on_store, partway, stored_values

ITEMS_FILE = "list_items-00-00000.parquet"


@pytest.fixture
def source(project):
    fill(project.settings.store)
    return project.settings.store


@pytest.fixture
def other(project):
    return f"sqlite:///{project.folder}/other.db"


@pytest.fixture
def folder(project):
    return project.folder / "dump"


def test_a_dump_restores_the_store_and_only_its_owner_can_read_it(project, source, other, folder):
    on_store(source, lambda store: store.put_note("offsets/gaps", "name", "text"))
    said = project.run("dump", "dump").stdout
    assert said.startswith("Dumped 135 items, 3 scalars, 5 markers and 2 closed letters in ")
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    report = json.loads(project.run("load", "dump", "--json", env={"LISTORY_STORE": other}).stdout)
    assert (report["items"], report["warnings"]) == (135, [])
    assert report["rows_a_second"] > 0
    assert content(other) == content(source)
    assert notes(other, "offsets") == notes(source, "offsets")


def test_an_old_dump_brings_back_nothing_that_was_removed_since(project, source):
    project.run("dump", "dump")
    with listory.connect(source) as client:
        client.remove_list_items_with_value("story.readers", "s1", "u2")
        client.erase("user", "u1")
    assert "Rows left out: 8 removed or erased." in project.run("load", "dump").stdout
    assert {"u1", "u2"}.isdisjoint(stored_values(source, "story.readers", "s1"))
    assert stored_values(source, "user.history", "u1") == []
    assert stored_values(source, "story.editor", "s1") == [""]


def test_only_a_marker_in_a_dump_holds_an_erased_id(project, source, folder):
    with listory.connect(source) as client:
        client.erase("user", "u1")
    project.run("dump", "dump")
    holding = [
        path.name.partition("-")[0]
        for path in folder.glob("*.parquet")
        for row in pyarrow.parquet.read_table(path).to_pylist()
        if {"u1", '"u1"'} & set(row.values())
    ]
    assert holding == ["removal_markers"]


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


DAMAGE = {
    "has no manifest.json": lambda dump: (dump / "manifest.json").unlink(),
    "manifest.json is damaged (": lambda dump: edit(dump / "manifest.json", b"{", b""),
    "or was edited": lambda dump: edit(dump / "manifest.json", b"user.plan", b"user.plat"),
    "upgrade Listory": lambda dump: edit(dump / "manifest.json", b'format": 1', b'format": 3'),
    f"{ITEMS_FILE} is damaged": lambda dump: edit(dump / ITEMS_FILE, b"PAR1", b"PAR2"),
    "is missing": lambda dump: next(dump.glob("removal_markers*")).unlink(),
}


def test_a_damaged_dump_is_refused_and_nothing_is_written(project, source, other, folder):
    project.run("dump", "dump")
    for number, (words, damage) in enumerate(DAMAGE.items()):
        damage(shutil.copytree(folder, project.folder / str(number)))
        assert words in project.refuses("load", number, env={"LISTORY_STORE": other})
    assert not (project.folder / "other.db").exists()


def test_a_dump_overwrites_nothing(project, source):
    project.run("dump", "dump")
    assert "already holds a finished dump" in project.refuses("dump", "dump", "--restart")
    assert "is not empty" in project.refuses("dump", "schemas")


def test_a_killed_dump_is_refused_until_it_is_finished(project, source, other, folder):
    process = project.start("dump", "dump", "--rate", 10)
    eventually(lambda: list(folder.glob("list_items*")))
    assert "another dump is being written" in project.refuses("dump", "dump")
    process.kill()
    process.wait()
    assert "is unfinished" in project.refuses("load", "dump")
    fill(other)
    assert "of another store" in project.refuses("dump", "dump", env={"LISTORY_STORE": other})
    assert "resumed" in project.run("dump", "dump").stdout
    assert not list(folder.glob("*.partial"))
    project.run("load", "dump", env={"LISTORY_STORE": other + "2"})
    assert content(other + "2") == content(source)


def test_a_dump_and_a_load_each_resume_within_a_table(source, other, folder, monkeypatch):
    monkeypatch.setattr(dump_writer, "FILE_ROWS", 50)
    monkeypatch.setattr(move, "SAVE_SECONDS", 0)
    for job, places in (dump_store, (source, folder)), (load_store, (folder, other)):
        first = MoveReport()
        partway(job(*places, MoveOptions(rate=300), first), lambda r=first: r.read > 90)
        second = asyncio.run(job(*places))
        assert second.was_resumed
        assert second.read < 100
    assert content(other) == content(source)


def test_copy_names_its_mistakes_and_no_password(project, source, other):
    assert "has no features" in project.refuses("copy", other, source)
    assert "are both SQLite" in project.refuses("copy", source, "sqlite:///./listory.db")
    refusal = project.refuses("copy", source, "scylla://me:secret@")
    assert "not of the form" in refusal
    assert "secret" not in refusal
    assert not (project.folder / "other.db").exists()
    assert "NOT finished" in project.run("copy", source, other, "--share", "1/2").stdout
    assert "NOT" not in project.run("copy", source, other, "--share", "2/2").stdout
    assert content(other) == content(source)
