"""Conditions, constants and composite ids, through the commands that read routes."""

import json
from uuid import uuid4

from tests.support.routes import record

ROUTES = """
[[lists]]
entity = "member"
name = "liked"
ttl = "never"
[streams.ratings]
topic = "TOPIC"
schema = "schemas/rating.avsc"
[[streams.ratings.routes]]
feature = "member.liked"
entity_id = ["site", "user"]
value = "film"
when = { rating = { gte = 4.1 } }
details = { why = { const = "rated" } }
[[streams.ratings.routes]]
action = "erase"
feature = "member"
entity_id = ["site", "user"]
when = { rating = { exists = false } }
description = "An account was closed."
"""
ROWS = """site,user,film,rating,timestamp
uk,u1,a,4.1,2026-01-01
uk,u1,b,4,2026-01-01
us,u1,c,5,2026-01-01
us,u1,-,,2026-01-02
"""


def test_ratings_are_filtered_and_erased_by_their_composite_id(on_kafka):
    project = on_kafka
    project.write(
        "schemas/rating.avsc", record(site="string", film="string", rating=["null", "float"])
    )
    project.append(ROUTES.replace("TOPIC", f"ratings-{uuid4().hex}"))
    project.run("apply")
    sent = project.run("send", "ratings", "-", stdin=ROWS).stdout
    assert "No route matched rating outside { gte = 4.1 } (1 row)." in sent
    project.run("replay", "ratings", "--feature", "member.liked")
    assert [project.values("member.liked", one) for one in ("uk:u1", "us:u1")] == [["a"], []]
    explained = json.loads(project.run("explain", "member.liked", "uk:u1", "--json").stdout)
    assert '"when": {"rating": {"gte": 4.1}}' in json.dumps(explained)

    project.edit("An account was closed.", "Closed accounts")
    assert "routes of ratings" not in project.run("apply", "--dry-run").stdout
    project.edit("gte = 4.1", "gt = 4.1")
    assert 'when = {"rating": {"gt": 4.1}}' in project.run("apply", "--dry-run").stdout
    project.edit("gt = 4.1", 'gt = "4.1"')
    assert "ratings.routes #1 (member.liked): when: rating is float" in project.refuses("apply")
