"""What `apply` warns of with nothing to change, and streams' own retention and partitions."""

import pytest
from confluent_kafka.admin import AdminClient

from listory.kafka import clients
from pipeline.ops import topics
from tests.support.project import eventually

SHARED = """
[streams.again]
topic = "reads"
schema = "schemas/read.avsc"
{}
[[streams.again.routes]]
feature = "user.impressions"
entity_id = "user_id"
value = "story_id"
"""


def feature(name, more="", route=None):
    text = (
        f'[[lists]]\nentity = "user"\nname = "{name}"\nttl = "9d"\nvalue_type = "string"\n{more}\n'
    )
    if route:
        text += f'[[streams.likes.routes]]\nfeature = "user.{name}"\nentity_id = "user_id"\n{route}'
    return text


def labelled(more, first, second):
    route = 'value = "kind"\ndetails = {{ act = {{ const = {} }}, n = {{ const = {} }} }}\n'
    again = '[[streams.likes.routes]]\nfeature = "user.acts"\nentity_id = "user_id"\n'
    return feature("acts", more, route.format(*first)) + again + route.format(*second)


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("", []),
        (labelled("", (1, 1), (2, 2)), ['to keep both, declare identity = ["act"]']),
        (labelled('identity = ["n"]', (1, 1), (2, 1.0)), ['identity = ["n", "act"]']),
        (labelled('identity = ["act"]', (1, 1), (2, 2)), []),
        (
            feature("saved", route='value = "story_id"'),
            ["the values of user.saved, though story_id is the entity id of a route to story.r"],
        ),
        (
            feature("kinds", route='value = "kind"\ndetails = { of = "story_id" }'),
            ['declare detail_entities = { of = "story" }'],
        ),
        (feature("saved", 'value_entity = "story"', 'value = "story_id"'), []),
        (feature("likes", "version = 2"), ["of user.likes@2, though it does in user.likes;"]),
        (feature("saved", 'value_entity = "storry"'), ["(did you mean story?)"]),
    ],
)
def test_likely_omissions_are_pointed_out_each_time(project, added, expected):
    project.append(added)
    first, again = (project.run("apply", "--store-only") for _ in range(2))
    assert (again.stdout, again.stderr) == ("The store is up to date.\n", first.stderr)
    lines = again.stderr.splitlines()
    assert all(part in line for part, line in zip(expected, lines, strict=True))


@pytest.mark.parametrize(
    ("own", "others", "error"),
    [
        ('retention = "9d"', 'retention = "never"', "their retention must be the same"),
        ("partitions = 2", "partitions = 3", "their partitions must be the same"),
        ("partitions = 2", "managed = false", "apply leaves its topic alone"),
        ("retention = 7", "", "streams.reads.retention"),
        ('retention = "0s"', "", "at least 1s"),
    ],
)
def test_topic_settings_that_cannot_hold_are_refused(project, own, others, error):
    project.edit("[streams.reads]", f"[streams.reads]\n{own}")
    project.append(SHARED.format(others))
    assert error in project.refuses("apply")


def test_streams_set_their_topics_and_apply_says_which_are_outlived(on_kafka):
    project = on_kafka

    def retention(stream):
        kept = topics.retentions(project.settings)[project.topic(stream, False)]
        return kept and kept.days

    def partitions(stream):
        admin = AdminClient(clients.client_config(project.settings))
        return len(clients.partitions(admin, project.topic(stream, False), project.settings))

    project.edit("[streams.reads]", '[streams.reads]\nretention = "200d"\npartitions = 2')
    project.edit("[streams.follows]", '[streams.follows]\nretention = "never"')
    project.edit("[streams.likes]", "[streams.likes]\narchived = true")
    (warning,) = project.run("apply").stderr.splitlines()
    assert "Kafka keeps of impressions (7d), memberships (7d), so" in warning
    assert [retention(name) for name in ("reads", "follows", "removals")] == [200, None, None]
    assert partitions("reads") == 2

    project.edit('"200d"\npartitions = 2', '"20d"\npartitions = 5')
    project.edit("[streams.impressions]", '[streams.impressions]\nretention = "30d"')
    if "[streams.removals]" not in project.config.read_text():
        project.append("[streams.removals]")
    project.edit("[streams.removals]", '[streams.removals]\nretention = "90d"')
    reads, removals, outlived = project.run("apply").stderr.splitlines()
    assert "falls from 200d to 20d" in reads
    assert "falls from never to 90d" in removals
    assert "Kafka keeps of reads (20d), memberships (7d), so" in outlived
    eventually(lambda: (retention("reads"), retention("removals")) == (20, 90))
    eventually(lambda: partitions("reads") == 5)

    project.edit('"20d"\npartitions = 5', '"20d"\npartitions = 4')
    again = project.run("apply")
    assert again.stdout == "Everything is up to date.\n"
    assert "keeps its 5, as Kafka cannot take any away" in again.stderr
    assert again.stderr.endswith(outlived + "\n")
