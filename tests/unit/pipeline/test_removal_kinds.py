"""Which routes make requests and which make changes, and what an isolated version takes."""

import pytest

from listory import ConfigError, UnknownFeature
from listory.config import load_settings
from listory.core import times
from listory.core.changes import Removal
from listory.core.errors import InvalidInput
from listory.formats import removals
from listory.runtime.retry import BRIEFLY
from pipeline.processing.interpreter import Interpreter
from pipeline.processing.processor import Processor
from tests.support.routes import record
from tests.support.streams import encoder_of, interpreter_of

SERVED, TRIAL = "user.a", "user.a@2"
LISTS = """
[[lists]]
entity = "user"
name = "a"
ttl = "never"
[[lists]]
entity = "user"
name = "a"
version = 2
ttl = "never"
isolated = true
[streams.s]
schema = "s.avsc"
"""


def route(action, feature, kind, more=""):
    return (
        f'[[streams.s.routes]]\naction = "{action}"\nfeature = "{feature}"\nentity_id = "user"\n'
        f'value = "value"\nwhen = {{ kind = "{kind}" }}\n{more}\n'
    )


ROUTES = [
    *(route("add", feature, "follow") for feature in (SERVED, TRIAL)),
    route("remove", SERVED, "unfollow"),
    route("remove", TRIAL, "mute"),
    route("remove", SERVED, "forget", "forget = true"),
]


@pytest.fixture
def configured(project, store_url):
    project.write("s.avsc", record(value="string", kind="string"))
    project.config.write_text(LISTS + "".join(ROUTES))
    return project


@pytest.mark.parametrize("order", [1, -1], ids=["adds first", "adds last"])
@pytest.mark.parametrize("only", [None, TRIAL])
def test_each_version_takes_requests_and_its_own_changes(configured, order, only):
    kinds = ["unfollow", "mute", "forget"]
    events = [("follow", value) for value in kinds] + [(kind, kind) for kind in kinds]
    configured.run("apply", "--store-only")

    def backfill(chosen, *options):
        for kind, value in chosen:
            event = {"user": "u", "kind": kind, "value": value, "timestamp": "2026-01-01"}
            configured.run("backfill", "s", configured.write("e.jsonl", event), *options)

    if only:  # The served version has its follows, and filling the trial brings it no change.
        backfill(events[:3], "--feature", SERVED)
    backfill(events[::order], *(["--feature", only] if only else []))
    assert sorted(configured.values(SERVED, "u")) == (["mute", "unfollow"] if only else ["mute"])
    assert configured.values(TRIAL, "u") == ["unfollow"]


async def test_no_worker_starts_before_its_isolated_version_exists(configured, store, catalog):
    settings = configured.settings
    await catalog.create(settings.declared.by_key[SERVED])
    configured.config.write_text(LISTS + route("remove", TRIAL, "mute"))
    processor = Processor(await Interpreter.load(configured.settings, "s"), store, BRIEFLY)
    with pytest.raises(UnknownFeature, match="no isolated version user.a@2"):
        await processor.check_features()


def test_isolation_never_changes(configured):
    configured.run("apply", "--store-only")
    configured.edit("isolated = true", "")
    assert "cannot change; create a new version" in configured.refuses("apply", "--store-only")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"remove"\nfeature = "user.a@2"', '"remove"\nfeature = "user.a@3"', "no table declares"),
        ("version = 2\n", "", "only a version can be isolated"),
        ('"mute" }', '"mute" }\nforget = true', "cannot name the isolated user.a@2"),
        ('"follow" }', '"follow" }\nforget = true', "only a route that removes takes forget"),
        ("isolated = true", 'value_entity = "user.a"', "is not an entity type"),
        ("isolated = true", 'detail_entities = { via = "" }', "is not an entity type"),
    ],
)
def test_a_wrong_declaration_is_named(configured, old, new, message):
    configured.edit(old, new)
    with pytest.raises(ConfigError, match=message):
        load_settings(configured.config)


def test_only_an_erasure_can_be_timed_for_ever(configured):
    settings = configured.settings

    def interpret(removal):
        payload = encoder_of(settings, "removals").encode(removals.to_event(removal))
        return interpreter_of(settings, "removals").changes(payload, settings.declared, 0).removals

    erasure = Removal("user", "u", times.FOREVER)
    assert interpret(erasure) == [erasure]
    for other in (
        Removal("user", "u", times.FOREVER - 1),
        Removal("user", "u", times.FOREVER, "a"),
    ):
        with pytest.raises(InvalidInput, match="in the future"):
            interpret(other)


def test_an_anonymous_read_is_in_no_list_of_the_starter(project):
    settings, payload = project.settings, project.read_record("s", user_id="")
    changes = interpreter_of(settings, "reads").changes(payload, settings.declared, times.FOREVER)
    assert changes.adds == []
