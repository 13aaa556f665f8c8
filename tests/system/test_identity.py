"""`identity` and `description` in the configuration, and in the commands that meet them."""

import json

import pytest

import listory
from listory.config import dev_broker
from pipeline.dev import embedded
from pipeline.ops import comparing, members
from pipeline.ops.blocking_store import BlockingStore
from pipeline.ops.cluster import cluster_for
from tests.support.moving import content, minute, on_store

DWELLS = "user.reading_history@2"
DECLARED = f"""
[[lists]]
entity = "user"
name = "reading_history"
version = 2
ttl = "180d"
value_type = "string"
identity = ["dwell_ms"]
description = "Each\\n\\u001bread."
[[streams.reads.routes]]
feature = "{DWELLS}"
entity_id = "user_id"
value = "story_id"
details = {{ dwell_ms = "dwell_ms" }}
"""


@pytest.fixture
def project(project):
    with embedded.broker() as address, dev_broker.announced(project.folder, address):
        yield project


def store_format(project):
    return on_store(project.settings.store, lambda store: store.format_version())


def sign_in(project, client_id):
    with BlockingStore(project.settings) as blocking:
        blocking.run(cluster_for(project.settings).sign_in("reads", client_id, blocking.store))


def test_apply_checks_an_identity_and_rewords_a_description(project):
    project.run("apply")
    assert "IDENTITY" not in project.run("features").stdout
    project.append(DECLARED.replace("{ dwell_ms =", "{ dwell ="))
    assert "routes #3: its details lack 'dwell_ms', which is in" in project.refuses("apply")
    project.edit("{ dwell =", "{ dwell_ms =")
    assert "raise the store's format to 3" in project.run("apply").stdout

    lines = project.run("features").stdout.splitlines()
    assert lines[0].split()[-2:] == ["IDENTITY", "DESCRIPTION"]
    assert lines[-1].split()[-3:] == ["dwell_ms", "Each", "\\u001bread."]

    client_id = members.client_id(project.settings, "reads")
    project.edit("Each\\n\\u001b", "Any ")
    assert "description 'Any read.', was" in project.run("apply").stdout
    assert members.client_id(project.settings, "reads") == client_id
    shown = json.loads(project.run("features", "--json").stdout)[-1]
    assert (shown["identity"], shown["description"]) == (["dwell_ms"], "Any read.")

    project.edit('identity = ["dwell_ms"]\n', "")
    assert 'identity = ["dwell_ms"], which cannot change to []' in project.refuses("apply")


@pytest.mark.parametrize(
    ("version", "is_in_the_way"), [("0.1.0", True), ("0.2.0", True), (listory.__version__, False)]
)
def test_only_a_worker_that_knows_no_identity_holds_the_format_back(
    project, version, is_in_the_way
):
    project.run("apply")
    sign_in(project, f"listory-{version}-00000000")
    project.append(DECLARED)
    done = project.run("apply", status=int(is_in_the_way))
    assert ("Listory 0.1 or 0.2 would misread" in done.stderr) == is_in_the_way
    assert store_format(project) == (2 if is_in_the_way else 3)


def add_dwells(project, key, value, *dwells):
    with listory.connect(project.settings.store) as client:
        items = [listory.Item(value, minute(1), {"dwell_ms": dwell}) for dwell in dwells]
        client.add_list_items(key, "u", items)


def test_a_dump_keeps_both_and_is_refused_where_the_identity_differs(project, tmp_path):
    def dump_format(name):
        project.run("dump", name)
        return json.loads((project.folder / name / "manifest.json").read_text())["dump_format"]

    project.run("apply")
    assert dump_format("before") == 1
    project.append(DECLARED)
    project.run("apply")
    add_dwells(project, DWELLS, "s", 1, 2, 3)
    assert dump_format("after") == 2

    loaded, other = (f"sqlite:///{tmp_path}/{name}.db" for name in ("loaded", "other"))
    project.run("load", "after", env={"LISTORY_STORE": loaded})
    assert content(loaded) == content(project.settings.store)
    assert len(content(loaded)["list_items"]) == 3

    create = "features", "create", DWELLS, "--ttl=180d", "--value-type=string", "--identity=other"
    project.run(*create, env={"LISTORY_STORE": other})
    refusal = project.refuses("load", "after", "--keep-definitions", env={"LISTORY_STORE": other})
    assert 'has identity = ["dwell_ms"] in the source' in refusal


@pytest.mark.parametrize("page", [1, 2, 500])
def test_versions_whose_identities_differ_are_compared_by_time_and_value(
    project, page, monkeypatch
):
    monkeypatch.setattr(comparing, "ROWS_AT_ONCE", page)
    project.append(DECLARED)
    project.run("apply", "--store-only")
    plain, alike = "user.reading_history", "user.reading_history@3"
    with listory.connect(project.settings.store) as client:
        client.create_list(alike, ttl="180d", value_type="string", identity=["dwell_ms"])
    for value, dwell in ("same", 2), ("other", 9), ("lone", 1):
        add_dwells(project, plain, value, dwell)
        add_dwells(project, alike, value, dwell)
    for value in "same", "other":
        add_dwells(project, DWELLS, value, 1, 2, 3)

    def compared(key):
        return json.loads(project.run("features", "compare", key, DWELLS, "--json").stdout)["items"]

    assert compared(plain) == {"same": 1, "only_in_a": 1, "only_in_b": 4, "other_details": 1}
    assert compared(alike) == {"same": 1, "only_in_a": 2, "only_in_b": 5, "other_details": 0}
