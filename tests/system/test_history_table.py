"""History's table, in a folder and on a real S3-compatible store."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from infra.jvm.process import free_port
from listory import ConfigError, Unavailable
from listory.history import table as tables
from listory.history.rows import SCHEMA
from listory.history.table import HistoryTable
from tests.support.history_tables import read_all, turn_on, values_in
from tests.support.seaweed import KEY_ID, SECRET

WRITERS, APPENDS = 3, 8
APPENDING = f"""
import sys
import pyarrow as pa
from listory.history.rows import SCHEMA
from listory.history.table import HistoryTable

table, name = HistoryTable(sys.argv[1]), sys.argv[2]
table.delta()
print(flush=True)
input()
for n in range({APPENDS}):
    row = {{"kind": "add", "feature": "f", "entity_id": name, "timestamp": n}}
    table.append(pa.Table.from_pylist([row], SCHEMA))
"""


def one_row(text="u"):
    row = {"kind": "add", "feature": "user.f", "timestamp": 1, "value_hash": text.encode()}
    return pa.Table.from_pylist(
        [row | dict.fromkeys(("entity_id", "value", "details"), text)], SCHEMA
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "history"


def check_concurrent_appends(location):
    HistoryTable(location).create()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", APPENDING, location, str(n)], **pipes)
        for n in range(WRITERS)
    ]
    for writer in writers:  # They all start from the same version.
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate(timeout=120)
        assert writer.returncode == 0
    rows = read_all(HistoryTable(location))
    assert len(rows) == len(rows.group_by(["entity_id", "timestamp"]).aggregate([]))
    assert len(rows) == WRITERS * APPENDS


@pytest.mark.slow_fault
def test_processes_append_to_a_folder_at_once(folder):
    check_concurrent_appends(str(folder))


def test_processes_append_to_a_bucket_at_once(s3_location):
    check_concurrent_appends(s3_location)


def test_the_log_and_its_checkpoints_hold_no_id_or_value(folder, monkeypatch):
    monkeypatch.setattr(tables, "CHECKPOINT_COMMITS", 3)
    table = HistoryTable(str(folder))
    table.create()
    for _ in range(7):
        table.append(one_row("private"))
    files = list((folder / "_delta_log").iterdir())
    checkpoints = [pq.read_table(file) for file in files if file.suffix == ".parquet"]
    assert len(checkpoints) == 2
    everything = (
        b"".join(map(Path.read_bytes, files))
        + repr([one.to_pylist() for one in checkpoints]).encode()
    )
    assert b"user.f" in everything
    assert b"private" not in everything
    assert len(read_all(HistoryTable(str(folder)))) == 7


def test_an_append_to_a_folder_is_synced_before_it_returns(folder, monkeypatch):
    table, synced = HistoryTable(str(folder)), []
    table.create()
    monkeypatch.setattr("os.fsync", lambda one: synced.append(os.fstat(one).st_ino))
    table.append(one_row())
    log = folder / "_delta_log"
    paths = folder, log, log / f"{1:020}.json", *folder.glob("*.parquet")
    assert set(synced) == {path.stat().st_ino for path in paths}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda place: DeltaTable.create(place, pa.schema({"id": pa.int64()})), "not Listory's"),
        (lambda place: DeltaTable.create(place, SCHEMA), "would keep ids and values"),
        (lambda place: (place.mkdir(), (place / "mine.parquet").touch()), "holds other files"),
        (Path.touch, "cannot be a folder"),
    ],
)
def test_what_is_not_ours_is_refused(folder, make, complaint):
    make(folder)
    with pytest.raises(ConfigError, match=complaint):
        HistoryTable(str(folder)).create()
    with pytest.raises(ConfigError):
        HistoryTable(str(folder)).append(one_row())


def test_a_name_that_the_library_would_misread_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot have \[ in it"):
        HistoryTable(str(tmp_path / "run[1]"))


def test_a_writer_follows_a_table_that_was_made_again(folder):
    table = HistoryTable(str(folder))
    table.create()
    table.append(one_row("before"))
    shutil.rmtree(folder)
    HistoryTable(str(folder)).create()
    with pytest.raises(Unavailable):
        table.append(one_row("after"))
    table.append(one_row("after"))
    assert read_all(table)["entity_id"].to_pylist() == ["after"]


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("AWS_SECRET_ACCESS_KEY", "mistyped", "refused the credentials"),
        ("AWS_ACCESS_KEY_ID", "mistyped", "refused the credentials"),
        ("AWS_ALLOW_HTTP", "false", "needs AWS_ALLOW_HTTP=true"),
    ],
)
def test_a_wrong_variable_is_named_and_no_secret_is_printed(
    s3_location, monkeypatch, variable, value, complaint
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=complaint) as caught:
        HistoryTable(s3_location).create()
    assert not any(secret in str(caught.value) for secret in (KEY_ID, SECRET, "mistyped"))


def test_a_missing_bucket_needs_a_person_but_an_absent_server_is_waited_for(
    s3_location, monkeypatch
):
    with pytest.raises(ConfigError, match="its bucket does not exist"):
        HistoryTable("s3://absent/history").create()
    with pytest.raises(ConfigError, match="there is no history at .*; run listory apply"):
        HistoryTable(s3_location).delta()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="Connection refused"):
        HistoryTable(s3_location).delta()


def test_apply_and_backfill_fill_a_bucket(project, s3_location, seaweed):
    turn_on(project, s3_location)
    project.run("apply", "--store-only")
    project.run("backfill", "reads", "-", stdin="user_id,story_id,timestamp\nu,private,2020-01-01")
    assert values_in(project, "user.reading_history") == ["private"]
    log = [data for key, data in seaweed.contents(s3_location).items() if "_delta_log" in key]
    assert len(log) == 2
    assert b"private" not in b"".join(log)
    with pytest.raises(ConfigError, match="holds other files"):
        HistoryTable(s3_location.rpartition("/")[0]).create()
