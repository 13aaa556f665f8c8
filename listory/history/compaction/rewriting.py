"""One pass over the live files: a survey of them all, and then new files for those in need."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.core import limits
from listory.core.definitions import Definitions
from listory.history.arrays import Ints
from listory.history.compaction.duplicates import Duplicates, RowNumbers
from listory.history.compaction.replacement import REQUESTS, Replacement, home_of
from listory.history.compaction.report import CompactionReport
from listory.history.files import DataFile, Files, Part, parts_of
from listory.history.forgetting import Forgetting, covered_by, left_of
from listory.history.requests import Requests

SMALL_BYTES = 32 * limits.MIB
COMMIT_BYTES = 256 * limits.MIB  # One commit replaces about this much, which bounds a file's size.
COMMIT_FILES = 2000


class Rewriting:
    """Each commit leaves the table meaning what it did, so a kill between two does no harm."""

    def __init__(
        self,
        files: Files,
        definitions: Definitions,
        in_store: Requests,
        oldest: int,
        report: CompactionReport,
        check_stop: Callable[[], None],
    ) -> None:
        """`check_stop` raises if the work is no longer wanted."""
        self._files = files
        self._in_store = in_store
        self._report = report
        self.mistaken: set[str] = set()  # The store has some of these scopes' changes as requests.
        self._check_stop = check_stop
        version = files.table.delta()
        self._live = files.live(version)
        self._most_rows = version.count()
        self._relied_on = {file.path for file in self._live}
        self._homes: dict[int, set[Part]] = defaultdict(set)
        requests = in_store.joined(files.requests_in(self._live))
        self.forgetting = Forgetting(definitions, requests, oldest)

    @property
    def features(self) -> set[str]:
        """The keys of the features whose adds it found."""
        return {key for homes in self._homes.values() for kind, key in homes if kind == "add"}

    def run(self) -> None:
        with TemporaryDirectory(prefix="listory-") as folder:
            duplicates = Duplicates(Path(folder), self._most_rows)
            groups = list(self._grouped(self._with_small(self._survey(duplicates))))
            # A request's row goes in the last commit, when nothing that it covers is left.
            requests: list[DataFile] = []
            for group in groups:
                old = {self._live[number]: duplicates.rows_in(number) for number in group}
                if is_last := group is groups[-1]:
                    old |= dict.fromkeys(requests, np.empty(0, np.uint32))
                if written := self._replace(old, is_last).get(REQUESTS):
                    requests.append(written)

    def _survey(self, duplicates: Duplicates) -> set[int]:
        """Return the files that hold a row which must change or go."""
        needy: set[int] = set()
        self._report.requests_kept = 0
        for batch in self._files.batches(self._live):
            self._check_stop()
            self._report.rows_read += len(batch)
            for part, rows in parts_of(batch):
                for number in pc.unique(rows["file"]).to_pylist():
                    self._homes[number].add(home_of(part))
                fates = self.forgetting.fates(part, rows)
                changing = np.any(list(fates.values()), axis=0)
                if part.kind == "change" and fates["removed"].any():
                    self._note_mistaken(part.feature, rows.filter(fates["removed"]))
                if part.kind == "request":
                    changing = covered_by(self._in_store, part.feature, rows)
                    self._report.requests_kept += int((~changing).sum())
                needy.update(pc.unique(rows["file"].filter(changing)).to_pylist())
                duplicates.note(part, left_of(rows, fates, Counter()))
        return needy | duplicates.settle()

    def _note_mistaken(self, scope: str, changes: pa.Table) -> None:
        if scope not in self.mistaken and self._in_store.has_any_of(scope, [changes]):
            self.mistaken.add(scope)

    def _with_small(self, needy: set[int]) -> set[int]:
        """Add the files that mix features, and the small ones that have another to join."""
        chosen = needy | {n for n in range(len(self._live)) if len(self._homes[n]) != 1}
        small = {n for n, file in enumerate(self._live) if file.size < SMALL_BYTES}
        sharing = Counter(home for n in chosen | small for home in self._homes[n])
        return chosen | {n for n in small if any(sharing[home] > 1 for home in self._homes[n])}

    def _grouped(self, chosen: set[int]) -> Iterator[list[int]]:
        group, size = [], 0
        for number in sorted(chosen, key=lambda n: (sorted(self._homes[n]), n)):
            group.append(number)
            size += self._live[number].size
            if size >= COMMIT_BYTES or len(group) >= COMMIT_FILES:
                yield group
                group, size = [], 0
        if group:
            yield group

    def _replace(self, old: dict[DataFile, RowNumbers], is_last: bool) -> dict[Part, DataFile]:
        """Each old file comes with its rows that repeat another."""
        repeats = np.concatenate([_places(n, rows) for n, rows in enumerate(old.values())])
        repeats.sort()
        counts: Counter[str] = Counter()
        with Replacement(self._files) as replacement:
            for batch in self._files.batches(old):
                self._check_stop()
                self._report.rows_reread += len(batch)
                for part, rows in parts_of(_without(batch, repeats, counts)):
                    if part.kind == "request" and is_last:
                        left = rows.filter(~covered_by(self._in_store, part.feature, rows))
                        counts["requests_dropped"] += len(rows) - len(left)
                    else:
                        left = left_of(rows, self.forgetting.fates(part, rows), counts)
                    replacement.write(part, left)
            new = replacement.commit(old, self._relied_on)
        self._relied_on -= {file.path for file in old}
        self._relied_on |= {file.path for file in new.values()}
        counts.update(files_rewritten=len(old), files_written=len(new))
        for name, count in counts.items():
            setattr(self._report, name, getattr(self._report, name) + count)
        return new


def _places(files: RowNumbers | int, rows: RowNumbers) -> Ints:
    places: Ints = np.asarray(files, np.int64) << 32 | rows
    return places


def _without(batch: pa.Table, repeats: Ints, counts: Counter[str]) -> pa.Table:
    places = _places(batch["file"].to_numpy(), batch["row"].to_numpy())
    among = repeats[np.searchsorted(repeats, places[0]) : np.searchsorted(repeats, places[-1] + 1)]
    counts["duplicates"] += len(among)
    return batch.filter(~np.isin(places, among)) if len(among) else batch
