"""A store and a history that hold the same items, for training sets."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import listory
from listory.config import load_settings
from listory.core.changes import Add, make_row
from listory.core.times import to_micros
from listory.history.rows import RowBuilder
from listory.history.table import HistoryTable

START = datetime(2024, 1, 1, tzinfo=UTC)
FILMS, FOLLOWS, POSTS, PLAN = "user.films", "user.follows", "author.posts", "user.plan"
FRIENDS = "user.friends"


def day(number):
    return START + timedelta(days=number)


class Past:
    def __init__(self, folder, store):
        self.store = store
        self.config = folder / "listory.toml"
        self.history = HistoryTable(load_settings(self.config).history)
        self.history.create()
        store.create_list(FILMS, ttl="never", value_type="integer")
        store.create_list(FOLLOWS, ttl="never", value_type="string", value_entity="author")
        store.create_list(FRIENDS, ttl="never", value_type="string", value_entity="user")
        store.create_list(POSTS, ttl="never")
        store.create_scalar(PLAN)
        self._features = {feature.key: feature for feature in store.list_features()}

    def add(self, *items, to_store=False):
        """Each is a feature, an id, a value, a day and perhaps details. They make one file."""
        rows = RowBuilder()
        for key, entity_id, value, number, *details in items:
            feature, at = self._features[key], day(number)
            rows.add([Add(feature, entity_id, [make_row(feature, value, to_micros(at), *details)])])
            if to_store and key == PLAN:
                self.store.set_scalar(key, entity_id, value, at=at)
            elif to_store:
                self.store.add_list_items(key, entity_id, [listory.Item(value, at, *details)])
        self.history.append(rows.table())

    def set(self, labels, queries, **options):
        return listory.training_set(labels, queries, "at", config=self.config, **options)

    def batches(self, labels, queries, **options):
        return listory.training_batches(labels, queries, "at", config=self.config, **options)


@contextmanager
def a_past(folder):
    (folder / "listory.toml").write_text('history = "history"\n')
    with listory.connect(f"sqlite:///{folder}/listory.db") as store:
        yield Past(folder, store)
