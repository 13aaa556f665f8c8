"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """By default it shows on a terminal or in a notebook, and nowhere else."""

    def __init__(self, is_shown: bool | None) -> None:
        is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._is_shown = is_watched if is_shown is None else is_shown

    def track(
        self,
        things: Iterable[T],
        label: str,
        total: int | None,
        size: Callable[[T], int] | None = None,
    ) -> Iterator[T]:
        """Pass the things through. Each counts as its `size`, or else as one."""
        if not self._is_shown:
            yield from things
            return
        from rich import progress as bars
        from rich.console import Console

        count = bars.TextColumn("{task.completed:,.0f}")
        columns = bars.TextColumn(label), bars.BarColumn(), count, bars.TimeElapsedColumn()
        # A notebook redraws a line as a terminal does, whereas rich's own way there needs widgets.
        console = Console(stderr=True, force_terminal=True, force_jupyter=False)
        with bars.Progress(
            *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as bar:
            task = bar.add_task(label, total=total)
            for thing in things:
                yield thing
                bar.advance(task, size(thing) if size else 1)
