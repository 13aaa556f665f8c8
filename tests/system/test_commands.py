"""The command's manners: one sentence for an error, no secrets, no control codes, no leftovers."""

import json
import logging
import os
import signal
import sys
from pathlib import Path

import pytest

import listory
from infra.jvm.process import free_port
from tests.support.project import answers, eventually

HISTORY = "user.reading_history"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["get", "user.reading_histry", "u"], f"did you mean {HISTORY}?"),
        (["get", HISTORY, "u", "--limit", "0"], "limit is from 1 to 10,000"),
        (["get", HISTORY, "u", "--since", "soon"], "'soon' is not a time"),
        (["remove", "user.nothing", "u", "s"], "unknown feature 'user.nothing'"),
        (["remove", HISTORY, "u"], "either a VALUE or --all"),
        (["remove", HISTORY, "u", "s", "--all"], "either a VALUE or --all"),
        (["remove", HISTORY, "u", "s", "--at", "2999-01-01"], "in the future"),
        (["erase", "users", "u"], "unknown entity type 'users'"),
        (["worker", "raeds"], "did you mean reads?"),
        (["send", "reads", "absent.csv"], "cannot read absent.csv (No such file"),
        (["config", "--config", "absent.toml"], "absent.toml (No such file"),
        (["--config", "absent.toml", "serve"], "absent.toml (No such file"),
    ],
    ids=lambda given: " ".join(given) if isinstance(given, list) else "",
)
def test_an_error_is_one_sentence(project, arguments, message):
    with listory.connect(project.settings.store) as store:
        store.create_list(HISTORY, ttl="180d", value_type="string")
    assert message in project.refuses(*arguments)


@pytest.mark.parametrize("arguments", ["erase user u", "apply"])
def test_kafkas_client_adds_nothing_to_the_sentence(project, arguments):
    project.run("apply", "--store-only")
    assert "Kafka at 127.0.0.1" in project.refuses(*arguments.split(), own_process=True)


def test_a_command_run_here_ends_as_a_process_would_and_leaves_no_trace(project):
    def state():
        handlers = [signal.getsignal(number) for number in signal.Signals]
        return Path.cwd(), dict(os.environ), handlers, logging.getLogger().handlers[:], sys.stdin

    project.run("apply", "--store-only")
    arguments = "backfill", "reads", "-", "--config", project.config
    options = {"stdin": "user_id,story_id,timestamp\nu,s,soon", "status": 1, "env": {"A": "b"}}
    before = state()
    here, apart = (project.run(*arguments, **options, own_process=own) for own in (False, True))
    assert (here.stdout, here.stderr) == (apart.stdout, apart.stderr)
    assert "1 row refused" in here.stdout and "line 2" in here.stderr
    assert state() == before


def test_a_password_is_never_printed(project):
    env = {"LISTORY_STORE": f"scylla://app:hun/ter2@127.0.0.1:{free_port()}/k"}
    shown = project.run("config", "--json", env=env).stdout
    assert json.loads(shown)["store"].startswith("scylla://***@127.0.0.1")
    failure = project.refuses("features", env=env, own_process=True)
    assert "is unavailable" in failure
    assert "ter2" not in shown + failure + project.run("config", env=env).stdout


def test_values_cannot_control_the_terminal(project):
    value = "\x1b[2J\x7f\x9b\u202e[bold]é"
    with listory.connect(project.settings.store) as store:
        store.create_list(HISTORY, ttl="never")
        store.add_list_items(HISTORY, "u", [listory.Item(value)])
    assert project.run("get", HISTORY, "u").stdout.endswith(
        '"\\u001b[2J\\u007f\\u009b\\u202e[bold]é"\n'
    )
    assert project.values(HISTORY, "u") == [value]


def test_init_never_overwrites_and_dev_asks_for_it(project):
    (project.folder / "schemas/like.avsc").unlink()
    assert "listory.toml already exists" in project.refuses("init")
    assert not (project.folder / "schemas/like.avsc").exists()
    project.config.unlink()
    assert "run listory init" in project.refuses("dev")
    assert project.run("init").stdout.count("wrote") == 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_dev_runs_once_in_a_folder_and_takes_its_children_with_it(project, ending):
    url = project.serve("dev")
    assert "already running" in project.refuses("dev", "--port", 0)
    (dev,) = project.processes
    children = project.run("-P", dev.pid, program="pgrep").stdout.split()
    assert len(children) == 2
    dev.send_signal(ending)
    assert dev.wait(30) == (0 if ending == signal.SIGINT else -ending)
    eventually(lambda: not any(map(is_running, children)))
    assert not answers(url)
    assert not project.settings.uses_dev_broker


def is_running(pid):
    with os.popen(f"ps -o stat= -p {int(pid)}") as state:
        return state.read().strip()[:1] not in ("", "Z")


def test_the_demo_takes_a_file_and_ignores_the_settings_around_it(project):
    rows = ["ann,0104257,1364690142", "ann,42,1364690000", "bo,42,1364600000"]
    project.write("reads.csv", "\n".join(["user_id,story_id,timestamp", *rows]))
    env = {"LISTORY_STORE": "sqlite:///real.db"}
    shown = project.run("demo", "reads.csv", env=env).stdout
    assert "2 items  0104257, 42" in shown
    assert "0104257 stays gone" in shown
    assert "['42']\n   The read of 0104257 is gone from training sets too" in shown
    assert not list(project.folder.glob("*.db"))


def test_importing_the_library_loads_no_heavy_part(project):
    heavy = "faust", "confluent_kafka", "cassandra", "pydantic", "httpx2", "pipeline", "serving"
    code = f"import sys, listory; listory.connect; print(sorted(sys.modules.keys() & {heavy}))"
    assert project.run("-c", code, program=sys.executable).stdout == "[]\n"
