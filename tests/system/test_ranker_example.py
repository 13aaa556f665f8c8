"""The ranker example, on a small file in the format of ratings.dat."""

import random
import re
import sys

from tests.support.project import ROOT

RATINGS, VIEWERS, HOUR = 600, 60, 3600


def test_it_trains_serves_with_no_skew_and_forgets_a_viewer(project):
    """Each film is popular only for some days, which a count of all time cannot show."""
    chance = random.Random(0)
    rows = [
        f"{chance.randrange(VIEWERS)}::{hour // 10 + chance.randrange(8):07}::"
        f"{chance.randrange(11)}::{1364690142 + hour * HOUR}\n"
        for hour in range(RATINGS)
    ]
    project.write("ratings.dat", "".join(rows))
    example = ROOT / "examples/movietweetings/ranker.py"
    shown = project.run(example, "ratings.dat", program=sys.executable).stdout
    ours, popular = re.findall(r"(?:the ranker|most viewed ever) +(\S+)", shown)
    assert float(ours) > float(popular) + 0.1
    assert "served rows equal a training set's" in shown
    assert "No skew in 2 of 2 features" in shown
    assert "Once erased, they are in none" in shown
