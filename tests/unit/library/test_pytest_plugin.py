"""The fixture, in projects of its own. tests/system/test_install.py tries the entry point."""

import shutil

import pytest

import listory.testing  # noqa: F401 (pytester would import it anew for each run)
from tests.support.pages import blocks
from tests.support.project import ROOT

pytest_plugins = ["pytester"]


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(code, *options):
        pytester.makepyfile(code)
        return pytester.runpytest_inprocess("-p", "pytest_listory", "--strict-markers", *options)

    return run


def starter(folder):
    shutil.copytree(ROOT / "schemas", folder / "schemas")
    shutil.copy(ROOT / "schemas/listory.toml", folder)


def test_the_manuals_example_passes(pytester, run):
    starter(pytester.path)
    (example,) = [text for _, text in blocks(ROOT / "docs/test-kit.md") if "def test_" in text]
    run(example).assert_outcomes(passed=1)


def test_each_test_gets_a_new_sandbox_as_the_option_and_the_markers_say(pytester, run):
    starter(pytester.path / "config")
    pytester.makeini("[pytest]\nlistory_config = config/listory.toml")
    pytester.makefile(".toml", other='[[scalars]]\nentity = "a"\nname = "b"')
    code = """
        import listory, pytest

        pytestmark = pytest.mark.listory(now="2020-01-01")
        used = []

        def test_first(listory_sandbox):
            assert listory_sandbox.clock.now().year == 2020
            listory_sandbox.producer.send("follows", user_id="u1", followed_id="ada")
            used.append(listory_sandbox)

        @pytest.mark.listory(now="2021-01-01")
        def test_second(listory_sandbox):
            assert listory_sandbox.clock.now().year == 2021
            assert listory_sandbox.client.get_list_items("user.follows", "u1") == []
            with pytest.raises(listory.ListoryError, match="closed"):
                used[0].client.list_features()

        @pytest.mark.listory("other.toml")
        def test_third(listory_sandbox):
            assert listory_sandbox.clock.now().year == 2020
            assert [one.key for one in listory_sandbox.client.list_features()] == ["a.b"]
    """
    run(code).assert_outcomes(passed=3)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("", "there is no *listory.toml; name yours with the ini option listory_config"),
        ("'bad.toml'", "listory_sandbox: bad.toml: unknown setting 'list'"),
        ("'bad.toml', '2026-01-01'", "takes one path, then keywords"),
    ],
)
def test_a_mistake_is_named_with_no_traceback(pytester, run, marked, message):
    pytester.makefile(".toml", bad="[[list]]")
    result = run(f"""
        import pytest

        @pytest.mark.listory({marked})
        def test_with(listory_sandbox): pass

        def test_without(): pass
    """)
    result.assert_outcomes(errors=1, passed=1)
    result.stdout.fnmatch_lines([f"*{message}*"])
    result.stdout.no_fnmatch_line("*__init__.py*")
