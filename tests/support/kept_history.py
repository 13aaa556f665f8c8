"""A store and its history, written side by side as the agents would, and history's raw bytes."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from listory.config import load_settings
from listory.core import times
from listory.core.changes import Add, Removal, make_row
from listory.engine.catalog import Catalog
from listory.engine.spellings import Spellings
from listory.engine.writer import Writer
from listory.history.compaction.run import Compaction
from listory.history.rows import SCHEMA, RowBuilder
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.retry import BRIEFLY
from listory.stores import configured_store
from tests.support import command
from tests.support.history_tables import read_all

START = SYSTEM_CLOCK.now() // times.SECOND * times.SECOND - 86_400 * times.SECOND
FOLLOWS, TRIAL, SEEN, MENTOR = "user.follows", "user.follows@trial", "user.seen", "user.mentor"
FEATURES = """
[[lists]]
entity = "user"
name = "follows"
ttl = "never"
value_entity = "user"
[[lists]]
entity = "user"
name = "follows"
version = "trial"
isolated = true
ttl = "never"
value_entity = "user"
[[lists]]
entity = "user"
name = "seen"
ttl = "30d"
identity = ["how"]
detail_entities = { via = "user" }
[[scalars]]
entity = "user"
name = "mentor"
ttl = "never"
value_entity = "user"
"""


def at(second):
    return START + second * times.SECOND


def request(entity_id, second, name=None, value=None):
    return Removal("user", entity_id, at(second), name, value and f'"{value}"')


def change(entity_id, second, name, value=None):
    return Removal("user", entity_id, at(second), name, value and f'"{value}"', is_change=True)


class Kept:
    """Its folder has a configuration, and a SQLite store that has been applied."""

    def __init__(self, folder, history="history", store=None, more="", features=FEATURES):
        folder.mkdir(exist_ok=True)
        self.folder, self.url = folder, store or f"sqlite:///{folder}/listory.db"
        text = f'store = "{self.url}"\nhistory = "{history}"\n{more}\n{features}'
        (folder / "listory.toml").write_text(text)
        self.settings = load_settings(folder / "listory.toml")
        self.table = HistoryTable(self.settings.history)
        self.run("apply", "--store-only")

    def run(self, *arguments, status=0):
        done = command.run_here(list(arguments), self.folder, {}, "")
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def on_store(self, work):
        async def run():
            async with aclosing(configured_store(self.settings)) as store:
                return await work(store)

        return asyncio.run(run())

    def add(self, key, entity_id, value, second, details=None):
        feature = self.settings.declared.by_key[key]
        return Add(feature, entity_id, [make_row(feature, value, at(second), details)])

    def write(self, *events, to_store=True, to_history=True, arrived=None):
        """In history they make one file."""

        async def write(store):
            writer, rows = Writer(store, Catalog(store), BRIEFLY), RowBuilder()
            for event in events:
                if isinstance(event, Add):
                    rows.add([event], arrived and at(arrived))
                else:
                    for spelt in await Spellings(store).of_removal(event):
                        rows.remove(spelt, arrived and at(arrived))
                if to_store:
                    await (writer.add if isinstance(event, Add) else writer.remove)([event])
            return rows.table()

        rows = self.on_store(write)
        if to_history:
            self.table.append(rows)

    def compact(self, grace=timedelta(hours=1)):
        return self.on_store(lambda store: Compaction(self.settings, store, grace).run())

    def rows(self, *columns):
        """Count its rows, as tuples of these columns. Times are in seconds from the start."""
        columns = columns or ("kind", "feature", "entity_id", "value", "timestamp")
        found = read_all(self.table, columns)
        return Counter(tuple(map(_plain, row.values())) for row in found.to_pylist())

    def paths(self):
        return {Path(uri).name for uri in self.table.delta().file_uris()}

    def random_events(self, seed, count):
        """They meet on few ids, values and times. An item's details follow from its key."""
        choose, users = random.Random(seed), ["ada", "bob", "cy", "di", "ed", "flo"]

        def event():
            user, other, second = *choose.sample(users, 2), choose.randrange(20)
            how = choose.choice(["tap", "swipe"])
            via = {"how": how, "via": users[(second + len(how)) % len(users)]}
            weighed = [
                (8, self.add(choose.choice([FOLLOWS, TRIAL]), user, other, second)),
                (6, self.add(SEEN, user, f"s{second % 2}", second, via)),
                (3, self.add(MENTOR, user, users[second % len(users)], second)),
                (3, change(user, second, choose.choice(["follows", "follows@trial"]), other)),
                (0.5, change(user, second // 2, choose.choice(["follows", "mentor"]))),
                (1, request(user, second, "follows", other)),
                (0.5, request(user, second // 2, choose.choice(["follows", "seen", "mentor"]))),
                (0.4, request(user, second // 2)),
            ]
            return choose.choices([one for _, one in weighed], [w for w, _ in weighed])[0]

        return [event() for _ in range(count)]


def _plain(cell):
    if hasattr(cell, "tzinfo"):
        return (times.to_micros(cell) - START) // times.SECOND
    return cell.strip('"') if isinstance(cell, str) else cell


def all_bytes(files):
    """Every file's name and raw bytes, and all that its Parquet decompresses to."""
    found = []
    for name, content in files.items():
        found += [name.encode(), content]
        if name.endswith(".parquet"):
            parquet = pq.ParquetFile(pa.BufferReader(content))
            found.append(repr((parquet.read().to_pydict(), parquet.metadata.to_dict())).encode())
    return b"\n".join(found)


def files_under(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_orphan(kept, name, *adds):
    """As a writer leaves one that dies before its commit."""
    rows = RowBuilder()
    rows.add(adds)
    pq.write_table(rows.table().cast(SCHEMA), path := Path(kept.settings.history, name))
    return path


def once_before(monkeypatch, owner, name, interruption, skipped=0):
    """Let something else happen just before one call of a step, and return the list of calls."""
    real, calls = getattr(owner, name), []

    def patched(*arguments, **options):
        calls.append(name)
        if len(calls) == skipped + 1:
            interruption()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, patched)
    return calls
