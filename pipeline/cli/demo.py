"""The demo's script: fill the lists, read one user's, scrub a story, and build a training set."""

import time
import warnings
from collections import Counter
from pathlib import Path

import listory
from listory.client.queries import Query
from listory.config import REMOVALS, Settings, history
from listory.config.loading import FILE_NAME
from listory.core import limits, times
from listory.core.errors import ConfigError, ListoryError
from listory.kafka.publisher import Publisher
from listory.runtime.clock import SYSTEM_CLOCK
from pipeline.cli import output
from pipeline.dev import activity, embedded
from pipeline.dev.activity import Event
from pipeline.dev.starter import write_starter
from pipeline.files.options import FileOptions
from pipeline.ops.report import Report

HISTORY = "user.reading_history"
NEWEST = 5
USER, STORY = listory.Column("user_id"), listory.Column("story_id")
QUERIES: dict[str, Query] = {
    "last_reads": listory.ListQuery(HISTORY, USER, limit=3),
    "reads": listory.AggregateQuery(HISTORY, USER, windows=["1d"]),
    "readers": listory.AggregateQuery("story.readers", STORY, windows=["7d"]),
}
COLUMNS = "story_id", "reads_count_1d", "readers_count_7d", "last_reads"


def run_demo(folder: Path, file: Path | None, how: FileOptions) -> int:
    """Run it in an empty folder. Returns how many of the file's rows were refused."""
    write_starter(folder)
    config, report = folder / FILE_NAME, Report(output.warn)
    if _has_history_extra():
        config.write_text(f'history = "history"\n{config.read_text()}')
    output.heading("1. Starting an embedded Kafka broker, the Faust agents and the HTTP server")
    with embedded.running(config, quiet=True) as stack:
        if file:
            events = activity.from_file(file, stack.settings, how, report)
        else:
            events = list(activity.seeded(SYSTEM_CLOCK.now()))
        demo = Demo(stack.settings)
        demo.fill(events)
        with listory.connect(stack.url) as lists:
            user, story = demo.show_and_scrub(events, lists)
        demo.show_training_rows(events, user, story)
    output.heading("Done, and everything is stopped. To go on: listory init, then listory dev")
    return report.counts.refused


class Demo:
    """The demo's steps, each of which checks what it claims."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._publisher = Publisher(settings)
        self._events = listory.Producer(self._publisher)

    def fill(self, events: list[Event]) -> None:
        counts = Counter(stream for stream, _ in events)
        output.heading("2. Sending Avro events through Kafka and the Faust agents into SQLite")
        output.say("   " + ", ".join(f"{count:,} {stream}" for stream, count in counts.items()))
        started = time.monotonic()
        for stream, event in output.progress(events, "   sending", len(events)):
            self._events.send(stream, event)
        for stream in counts:
            self._publisher.wait_until_handled(stream)
        output.say(f"   Handled and committed in {time.monotonic() - started:.1f} s.")

    def show_and_scrub(self, events: list[Event], lists: listory.Client) -> tuple[str, str]:
        """Return the user, and the story that was removed."""
        user = self._busiest_reader(events)
        output.heading(f"3. The lists of {user}, from GET /v1/lists/{{feature}}/{{id}}")
        for feature in lists.list_features():
            if (feature.entity, feature.kind) == ("user", "list"):
                _show(feature.key, lists.get_list_items(feature.key, user, limit=limits.PAGE_ITEMS))

        def reads() -> listory.Page:
            page = lists.get_list_items(HISTORY, user, limit=limits.PAGE_ITEMS)
            _show(HISTORY, page)
            return page

        read = lists.get_list_items(HISTORY, user, limit=1)[0]
        story = read.value
        output.heading(f"4. Removing {story} from that reading history")
        self._events.remove(HISTORY, user, story)
        self._publisher.wait_until_handled(REMOVALS)
        _expect(story not in [item.value for item in reads()], f"{story} is gone.")

        output.heading("5. Sending that old read again, as a lagging topic or a backfill would")
        self._events.send("reads", user_id=user, story_id=story, timestamp=read.timestamp)
        self._publisher.wait_until_handled("reads")
        _expect(story not in [item.value for item in reads()], f"{story} stays gone.")
        return user, story

    def show_training_rows(self, events: list[Event], user: str, story: str) -> None:
        """The labels are the user's last reads of other stories, and the removed one now."""
        output.heading(f"6. Training rows for {user}, each as of its own time")
        if not self._settings.history:
            output.say("   These need an extra: pip install 'listory[history]'")
            return
        reads = sorted(
            (read["timestamp"], read["story_id"])
            for stream, read in events
            if stream == "reads" and read["user_id"] == user and read["story_id"] != story
        )
        ats, stories = zip(*reads[-3:], (SYSTEM_CLOCK.now(), story), strict=True)
        labels = {"at": list(ats), "user_id": [user] * len(ats), "story_id": list(stories)}
        with warnings.catch_warnings():  # The last label is later than history's newest record.
            warnings.simplefilter("ignore", listory.TrainingWarning)
            rows = listory.training_set(
                labels, QUERIES, "at", time_unit="us", config=self._settings, progress=False
            ).to_pylist()
        cells = [
            [f"   {times.to_text(row['at'])[:16]}", *(str(row[name]) for name in COLUMNS)]
            for row in rows
        ]
        output.table([["   at", *COLUMNS], *cells])
        is_gone = all(story not in row["last_reads"] for row in rows)
        _expect(is_gone, f"The read of {story} is gone from training sets too.")

    def _busiest_reader(self, events: list[Event]) -> str:
        feature = self._settings.declared.live(HISTORY)
        oldest = feature.oldest_live(SYSTEM_CLOCK.now() + 600 * times.SECOND)
        reads = [event for stream, event in events if stream == "reads"]
        readers = Counter(read["user_id"] for read in reads if read["timestamp"] >= oldest)
        if expired := len(reads) - readers.total():
            output.say(f"   {expired:,} reads were older than the TTL of {feature.ttl_text}.")
        return str(readers.most_common(1)[0][0])


def _has_history_extra() -> bool:
    try:
        return bool(history.required("history"))
    except ConfigError:
        return False


def _show(feature: str, page: listory.Page) -> None:
    newest = ", ".join(str(item.value) for item in page[:NEWEST])
    more = ", ..." if len(page) > NEWEST else ""
    output.say(f"   {feature:<21} {len(page):>3}{'+' if page.next else ''} items  {newest}{more}")


def _expect(holds: bool, claim: str) -> None:
    if not holds:
        raise ListoryError(f"the demo failed; it expected to see: {claim}")
    output.say(f"   {claim}")
