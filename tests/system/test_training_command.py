"""`listory training-set`, on files of labels."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import command
from tests.support.past import FILMS, a_past, day

QUERIES = """
import pyarrow as pa
from listory import Column, ListQuery

print("loaded")
QUERIES = {"seen": ListQuery("user.films", Column("user"))}
TYPES = {"seen": pa.list_(pa.int32())}
"""
ROWS = [
    {"user": "0104257", "at": "2024-01-03T00:00:00Z", "film": "007", "liked": True, "stars": 4.0},
    {"user": "9", "at": "2024-01-03T00:00:00Z", "film": "8", "liked": False, "stars": 1.0},
    {"user": "104257", "at": "2024-01-04T00:00:00Z", "film": "9", "liked": None, "stars": 2.5},
]
CSV = """user,at,film,liked,stars
0104257,2024-01-03T00:00:00Z,007,true,4
9,2024-01-03T00:00:00Z,8,False,1
104257,2024-01-04T00:00:00Z,9,,2.5
"""
FILES = {
    "a.csv": CSV.encode(),
    "excel.csv": (CSV.replace(",", "; ") + ";;;;\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    with a_past(folder) as past:
        past.add((FILMS, "0104257", 1, 1), (FILMS, "104257", 2, 1), (FILMS, "9", 3, 9))
        past.store.erase("user", "9", at=day(9))
    (folder / "film_queries.py").write_text(QUERIES)
    (folder / "broken.py").write_text("\nQUERIES = missing")
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet")
    return folder


def run(folder, labels, out, *more, queries="film_queries.py"):
    arguments = ["training-set", labels, out, "--time", "at", "--queries", queries, *more]
    return command.run_here(list(map(str, arguments)), folder, {}, "")


@pytest.mark.parametrize("labels", [*FILES, "a.parquet"])
def test_each_format_gives_the_same_set(folder, tmp_path, labels):
    ran = run(folder, labels, out := tmp_path / "set.parquet", "--json")
    dropped = "1 row was labelled for an erased entity, and dropped"
    summary = {"path": str(out), "rows": 2, "dropped": 1, "warnings": [dropped]}
    assert json.loads(ran.stdout) == summary
    assert pq.read_metadata(out).metadata[b"listory.dropped"] == b"1"
    table = pq.read_table(out)
    assert table.select(list(ROWS[0])).to_pylist() == [ROWS[0], ROWS[2]]
    assert (table["seen"].to_pylist(), table["seen"].type) == ([[1], [2]], pa.list_(pa.int32()))


def test_the_summary_is_for_people_and_the_queries_may_be_a_module(folder, tmp_path):
    ran = run(folder, "a.csv", out := tmp_path / "set.parquet", queries="film_queries:QUERIES")
    assert ran.stdout == f"Wrote 2 rows to {out}, and dropped 1.\n"
    assert ran.stderr.endswith("\nWarning: 1 row was labelled for an erased entity, and dropped\n")


@pytest.mark.parametrize(
    ("content", "queries", "message"),
    [
        (b"user,at\nu,2024-01-03\n,2024-01-03", None, "row 1 of the column 'user': its id is null"),
        (b"user,at\nu,1704240000", None, "1704240000 is a time with no unit"),
        (b"user,at\nu,2024-01-03,extra", None, "Expected 2 columns, got 3"),
        (b"user,at\n\xe9,2024-01-03", None, "it is not utf-8 text; pass --encoding"),
        (b'{"user": "u"}\n\n{"user": 7}\n{}', None, "line 3: JSON parse error: Column("),
        (b"", None, "cannot read"),
        (b'[{"user": "u"}]', None, "it is a JSON array"),
        (CSV.encode(), "broken.py", "broken.py, line 2: NameError"),
        (CSV.encode(), "film_queries.py:OTHERS", "defines no 'OTHERS'"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_older_file(
    folder, tmp_path, content, queries, message
):
    (labels := tmp_path / "labels").write_bytes(content)
    (out := tmp_path / "set.parquet").write_text("older")
    ran = run(folder, labels, out, queries=queries or "film_queries.py")
    (line,) = ran.stderr.removeprefix("loaded\n").splitlines()
    assert (ran.returncode, message in line) == (1, True), line
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("older", [labels, out])


@pytest.mark.slow_fault
def test_history_may_be_in_a_bucket(folder, tmp_path, s3_location, monkeypatch):
    monkeypatch.setenv("LISTORY_HISTORY", s3_location)
    with a_past(tmp_path) as past:
        past.add((FILMS, "0104257", 5, 1))
        past.add((FILMS, "9", 6, 1))
    ran = run(folder, "a.csv", out := tmp_path / "set.parquet", "--config", past.config)
    assert ran.returncode == 0, ran.stderr
    assert pq.read_table(out)["seen"].to_pylist() == [[5], [6], []]


def test_the_labels_are_never_replaced(folder):
    assert "would replace" in run(folder, "a.parquet", "./a.parquet").stderr


def test_parquet_is_not_written_under_a_text_file_s_name(folder, tmp_path):
    assert "written as Parquet" in run(folder, "a.csv", tmp_path / "set.csv").stderr
    assert not list(tmp_path.iterdir())
