"""Receipts, exports and proofs of erasure, with history on."""

import io
import json

import pytest

import listory
from listory.history import files
from tests.support.kept_history import (
    FOLLOWS,
    MENTOR,
    SEEN,
    Kept,
    change,
    once_before,
    request,
    write_orphan,
)

VERIFY = "erase", "user", "ada", "--verify", "--store-only"


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path)


def held(kept):
    found = json.loads(kept.run(*VERIFY, "--json", status=1).stdout)["held"]
    return {one["name"]: one["count"] for one in found if one["place"] == "history"}


def test_verify_fails_until_a_compaction_and_counts_requests_as_markers(kept):
    own = kept.add(SEEN, "ada", "s", 1), change("ada", 1, "seen", "s")
    others = kept.add(MENTOR, "bob", "ada", 1), kept.add(SEEN, "bob", "s", 1, {"via": "ada"})
    undeclared = kept.add(SEEN, "bob", "ada", 1)
    unfollow = change("bob", 9, "follows", "ada")
    kept.write(*own, *others, undeclared, unfollow, request("ada", 5), to_store=False)
    assert held(kept) == {SEEN: 3, MENTOR: 1, FOLLOWS: 1}
    assert (
        "of history, in user.seen: run listory history compact"
        in kept.run(*VERIFY, status=1).stdout
    )
    kept.compact()
    assert "History: 2 removals with the id or its MD5" in kept.run(*VERIFY).stdout


@pytest.mark.parametrize("name", ["part-1.parquet", "part-1.parquet#1", "copy.parquet"])
def test_verify_reads_files_that_are_not_in_the_table(kept, name):
    path = write_orphan(kept, name, kept.add(FOLLOWS, "ada", "x", 1))
    assert held(kept) == {"files outside the table": 1}
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "ATTEMPTS", 1)
        assert "so it may hold any id" in kept.run(*VERIFY, status=1).stderr


def test_a_history_that_cannot_be_read_is_no_pass(kept, monkeypatch):
    monkeypatch.setattr(files, "ATTEMPTS", 2)
    kept.write(kept.add(FOLLOWS, "bob", "x", 1))
    kept.run(*VERIFY)
    (kept.folder / "history" / min(kept.paths())).unlink()
    assert "is gone" in kept.run(*VERIFY, status=1).stderr
    (kept.folder / "history").rename(kept.folder / "moved")
    assert "there is no history" in kept.run(*VERIFY, status=1).stderr


def test_a_search_follows_rows_that_a_compaction_moves(kept, monkeypatch):
    for second in 1, 2:
        kept.write(kept.add(FOLLOWS, "ada", "x", second), to_store=False)
    once_before(monkeypatch, files.Files, "_read", kept.compact, skipped=1)
    assert held(kept) == {FOLLOWS: 2}


def test_an_export_has_own_rows_and_appearances_and_withholds_erased_ids(kept):
    own = kept.add(SEEN, "ada", "s", 1, {"how": "tap"}), kept.add(FOLLOWS, "ada", "cy", 1)
    others = kept.add(FOLLOWS, "bob", "ada", 1), kept.add(FOLLOWS, "bob", "di", 1)
    changes = change("ada", 2, "follows", "di"), change("bob", 2, "follows", "ada")
    kept.write(*own, *others, *changes, arrived=3, to_store=False)
    kept.write(request("cy", 5), to_history=False)
    done = kept.run("export", "user", "ada", "--store-only")
    document = json.loads(done.stdout)
    assert [
        (r["kind"], r["value"], r["details"], r["holds_erased_id"]) for r in document["history"]
    ] == [
        ("add", "s", {"how": "tap"}, False),
        ("add", None, None, True),
        ("change", "di", None, False),
    ]
    assert [(r["kind"], r["entity_id"]) for r in document["history_appearances"]] == [
        ("add", "bob"),
        ("change", "bob"),
    ]
    assert done.stderr == "Exported 3 rows and 2 appearances from history.\n"


def test_the_configured_client_looks_and_one_on_a_url_says_that_it_did_not(kept, monkeypatch):
    kept.write(kept.add(FOLLOWS, "ada", "x", 1))
    monkeypatch.chdir(kept.folder)

    def of_history(remains):
        return [f"{one.what}, {one.until}" for one in remains if one.place == "history"]

    with listory.connect() as client:
        (remainder,) = of_history(client.erase("user", "ada").remains)
        assert remainder.endswith("leave out, until listory history compact has run")
        assert client.export("user", "ada", io.StringIO()).history == 1
        assert "history" in [one.place for one in client.verify_erasure("user", "ada").held]
    with listory.connect(kept.url) as client:
        (unseen,) = of_history(client.verify_erasure("user", "ada").not_checked)
        assert "is not seen from a store's URL" in unseen
        client.export("user", "ada", file := io.StringIO())
        assert json.loads(file.getvalue())["not_searched"][0]["place"] == "history"
