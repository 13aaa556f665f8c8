"""Turning history on in a project, and reading what it holds."""

import json

from listory.history.table import HistoryTable


def turn_on(project, location="history"):
    text = project.config.read_text()
    project.config.write_text(f'history = "{location}"\n{text}')


def rows_in(project, *columns):
    """Each row as a tuple of these columns, duplicates and all."""
    rows = HistoryTable(project.settings.history).dataset().to_table(columns=list(columns))
    return [tuple(row.values()) for row in rows.to_pylist()]


def values_in(project, feature):
    rows = rows_in(project, "kind", "feature", "value")
    return sorted(json.loads(value) for *place, value in rows if place == ["add", feature])
