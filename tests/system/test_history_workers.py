"""`listory worker --history`, by itself and within `listory dev`."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.history_tables import rows_in, turn_on, values_in

READS = "user.reading_history"
EARLIER = datetime.now(UTC) - timedelta(hours=1)
HEADER = "user_id,story_id,timestamp\n"


def test_dev_keeps_history_and_a_wait_includes_it(project):
    turn_on(project)
    project.serve("dev")
    rows = f"{HEADER}u,secret,{EARLIER}\nu,old,2013-01-01"
    project.run("send", "reads", "-", "--wait", stdin=rows)
    assert values_in(project, READS) == ["old", "secret"]
    project.run("remove", READS, "u", "secret", "--wait")
    rows = rows_in(project, "kind", "feature", "entity_id", "value")
    assert ("request", READS, "u", None) in rows
    assert all(arrived_at > EARLIER for (arrived_at,) in rows_in(project, "arrived_at"))
    status = json.loads(project.run("status", "reads", "--json", "--strict").stdout)
    assert status
