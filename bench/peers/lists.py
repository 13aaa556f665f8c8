"""What the streaming peers share: decoding, and writing to the same table as Listory.

They do less than Listory does: no validation, no dead letters, and no check for removals.
"""

import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import fastavro
from cassandra import ConsistencyLevel
from cassandra.cluster import Cluster
from cassandra.concurrent import execute_concurrent
from cassandra.query import BatchStatement
from job import JOB, cql_access

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SCHEMA = fastavro.parse_schema(json.loads(Path(JOB["schema"]).read_text()))

cluster = Cluster(JOB["hosts"], port=JOB["port"], protocol_version=4, **cql_access())
session = cluster.connect(JOB["keyspace"])
insert = session.prepare(
    "INSERT INTO list_items (feature_key, entity_id, item_key, value, details) "
    "VALUES (?, ?, ?, ?, '') USING TIMESTAMP ? AND TTL ?"
)


def decode(payload: bytes) -> Any:
    return fastavro.schemaless_reader(io.BytesIO(payload[10:]), SCHEMA)


def batches(events: Iterable[Any]) -> list[BatchStatement]:
    """A logged batch takes whole lists, up to the job's number of rows. With 0, it takes one."""
    by_user: dict[str, list[tuple[object, ...]]] = defaultdict(list)
    for event in events:
        micros = (event["timestamp"] - EPOCH) // timedelta(microseconds=1)
        for story in event.get("story_ids") or [event["story_id"]]:
            value = json.dumps(story)
            key = micros.to_bytes(8, "big") + hashlib.md5(value.encode()).digest()
            row = JOB["feature"], event["user_id"], key, value, micros, JOB["ttl"]
            by_user[event["user_id"]].append(row)
    packs: list[BatchStatement] = []
    room = 0
    for rows in by_user.values():
        if len(rows) > room:
            packs.append(BatchStatement(consistency_level=ConsistencyLevel.LOCAL_QUORUM))
            room = JOB["pack_rows"]
        room -= len(rows)
        packs[-1].add_all([insert] * len(rows), rows)
    return packs


def write(events: Iterable[Any]) -> None:
    statements = [(batch, None) for batch in batches(events)]
    execute_concurrent(session, statements, concurrency=JOB["at_once"])
