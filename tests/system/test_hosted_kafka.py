"""`apply` on a broker that compacts and trims topics by default, and caps their record size."""

import asyncio
import os
import subprocess

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from infra.jvm.process import jars, running
from infra.jvm.servers import Kafka
from listory.core.limits import MIB
from listory.kafka import clients
from pipeline.ops import topics
from pipeline.ops.cluster import cluster_for
from tests.support.project import ROOT, eventually
from tests.support.servers import need_jvm

KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
LARGEST = "max.message.bytes"


class HostedKafka(Kafka):
    def prepare(self):
        self.overrides = {
            "log.cleanup.policy": "compact",
            "log.retention.bytes": 100 * MIB,
        }
        source = ROOT / "tests/support/SizeCap.java"
        compiler = "javac", "-cp", f"{jars('kafka')}/*", "-d", self.folder, source
        subprocess.run(compiler, check=True)
        arguments = super().prepare()
        arguments[arguments.index("-cp") + 1] += f"{os.pathsep}{self.folder}"
        policies = "create.topic.policy.class.name", "alter.config.policy.class.name"
        return arguments + [part for name in policies for part in ("--override", f"{name}=SizeCap")]


@pytest.fixture(scope="module")
def broker(request, tmp_path_factory):
    need_jvm(request.config)
    with running(HostedKafka(tmp_path_factory.mktemp("hosted"))) as (server,):
        yield server


async def test_a_group_is_described_while_a_new_cluster_finds_its_coordinator(project, broker):
    """This comes first in the file, so that it makes the broker's first request about a group."""
    project.use(broker.address)
    assert await cluster_for(project.settings).history_workers("reads") == {}


def planned(project):
    return list(topics.plan(project.settings))


def apply(project):
    for step in planned(project):
        asyncio.run(step.run())
    eventually(lambda: not planned(project))


def config_of(project, stream, dead=False):
    admin = AdminClient(clients.client_config(project.settings))
    topic = ConfigResource("topic", project.topic(stream, dead))
    return {
        name: entry.value for name, entry in admin.describe_configs([topic])[topic].result().items()
    }


def test_new_topics_keep_every_record_and_take_the_largest_size_allowed(project, broker):
    project.use(broker.address)
    apply(project)
    assert config_of(project, "removals").items() >= KEPT.items()
    assert (
        config_of(project, "reads", dead=True).items() >= (KEPT | {LARGEST: str(8 * MIB)}).items()
    )
    reads = config_of(project, "reads")
    assert (reads["cleanup.policy"], reads["retention.bytes"]) == ("delete", str(100 * MIB))


def test_a_cap_below_every_size_leaves_the_brokers_own(project, broker):
    project.use(broker.address, prefix="small")
    assert all("as the broker has it" in step.summary for step in planned(project))
    apply(project)
    assert config_of(project, "reads", dead=True).items() >= KEPT.items()


def test_existing_topics_are_mended_but_keep_what_an_operator_chose(project, broker):
    project.use(broker.address)
    project.edit("[streams.follows]", "[streams.follows]\nmanaged = false")
    existing = {
        ("removals", False): {"retention.ms": "-1"},
        ("removals", True): {"retention.ms": "-1"},
        ("reads", False): {},
        ("reads", True): {"retention.ms": "86400000"},
        ("likes", False): {"cleanup.policy": "compact,delete"},
        ("follows", False): {},
    }
    admin = AdminClient(clients.client_config(project.settings))
    new = [NewTopic(project.topic(*name), 3, config=config) for name, config in existing.items()]
    for done in admin.create_topics(new).values():
        done.result()
    eventually(lambda: {topic.topic for topic in new} <= admin.list_topics().topics.keys())
    apply(project)

    found = {name: config_of(project, *name) for name in existing}
    assert found["removals", False].items() >= KEPT.items()
    assert found["removals", True].items() >= (KEPT | {LARGEST: str(8 * MIB)}).items()
    assert found["reads", True].items() >= (KEPT | {"retention.ms": "86400000"}).items()
    policies = [found[name, False]["cleanup.policy"] for name in ("reads", "likes", "follows")]
    assert policies == ["delete", "compact,delete", "compact"]
