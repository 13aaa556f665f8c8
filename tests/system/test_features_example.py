"""MovieTweetings' features against SQL, on a small file in the format of ratings.dat."""

import random
import shutil
import sys

import pytest

from tests.support.project import ROOT

VIEWERS, FILMS, DAY = 100, 40, 86_400


@pytest.fixture
def check(project):
    """Times are whole days, so ratings share a second and lie on the windows' edges."""
    shutil.copytree(ROOT / "examples/movietweetings", project.folder, dirs_exist_ok=True)
    chance = random.Random(0)
    rows = [
        f"{viewer}::{film:07}::{chance.randrange(11)}::{1364690142 + DAY * chance.randrange(150)}\n"
        for viewer in range(1, VIEWERS + 1)
        for film in chance.sample(range(FILMS), 10)
    ]
    project.write("ratings.dat", "".join(rows))

    def run(status):
        arguments = "features.py", "ratings.dat"
        return project.run(*arguments, program=sys.executable, status=status).stdout

    return run


def test_every_feature_equals_sql_at_each_cut_off(check):
    assert check(0).count(f": 0 of {8 * VIEWERS + 3 * FILMS} values differ") == 3


@pytest.mark.slow_fault
@pytest.mark.parametrize(
    ("old", "new", "column"),
    [("gte = 8", "gt = 8", " liked of viewer"), ('identity = ["action"]', "", "actions_count_all")],
)
def test_the_check_fails_on_a_wrong_configuration(project, check, old, new, column):
    config = project.folder / "features.toml"
    config.write_text(config.read_text().replace(old, new))
    assert column in check(1)
