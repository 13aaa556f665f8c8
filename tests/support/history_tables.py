"""Turning history on in a project, and reading what it holds."""

import json

import pyarrow as pa

from listory.history.files import Files
from listory.history.rows import SCHEMA
from listory.history.table import HistoryTable


def turn_on(project, location="history"):
    text = project.config.read_text()
    project.config.write_text(f'history = "{location}"\n{text}')


def read_all(table, columns=SCHEMA.names):
    """Delta's own dataset reads on Arrow's threads, which can abort the process as it exits."""
    files = Files(table)
    parts = [SCHEMA.empty_table(), *files.batches(files.live())]
    return pa.concat_tables(part.select(list(columns)) for part in parts)


def rows_in(project, *columns):
    """Each row as a tuple of these columns, duplicates and all."""
    rows = read_all(HistoryTable(project.settings.history), columns)
    return [tuple(row.values()) for row in rows.to_pylist()]


def values_in(project, feature):
    rows = rows_in(project, "kind", "feature", "value")
    return sorted(json.loads(value) for *place, value in rows if place == ["add", feature])
