"""Taking measurements: interleaved runs, a process's costs, and latency at a fixed arrival rate."""

import asyncio
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any

import psutil

Figures = dict[str, float]
Tables = dict[str, dict[str, Figures]]  # They are by title, and then by contender.
# One run's figures. A list, under a name that ends in "latency", holds each call's seconds.
Run = Mapping[str, float | list[float]]
Contenders = dict[str, Callable[[int], Run]]

TIMER_SECONDS = 0.002  # how late an idle loop's timer may be


def interleaved(contenders: Contenders, runs: int, warms_up: bool = True) -> dict[str, Figures]:
    """Each is given the number of its run, and run 0 is a warm-up."""
    taken = defaultdict(list)
    for run in range(0 if warms_up else 1, 1 + runs):
        for name, measure in contenders.items():
            print(f"  {f'run {run}' if run else 'warm-up'}: {name}", file=sys.stderr, flush=True)
            taken[name].append(measure(run))
    return {name: _summary(its[-runs:]) for name, its in taken.items()}


def on_loop(
    run: Callable[[Coroutine[Any, Any, Run]], Run],
    measure: Callable[..., Coroutine[Any, Any, Run]],
    *arguments: object,
) -> Callable[[int], Run]:
    """Return a contender that gives `run` a new `measure(*arguments, number)` for each run."""
    return lambda number: run(measure(*arguments, number))


def _summary(runs: Sequence[Run]) -> Figures:
    """Return medians, and the percentiles of all the runs' calls together."""
    summary: Figures = {}
    for key in runs[0]:
        values: list[Any] = [run[key] for run in runs]
        if key.endswith("latency"):
            pooled = percentiles([seconds for calls in values for seconds in calls])
            summary |= {key.removesuffix("latency") + name: pooled[name] for name in pooled}
            continue
        is_worst = key.endswith(("peak_mb", "bypassed", "timed_out_percent"))
        summary[key] = round(max(values) if is_worst else statistics.median(values), 3)
        if key == "per_second":
            summary |= {"slowest": round(min(values)), "fastest": round(max(values))}
    return summary


def by_case(table: dict[str, Figures], name: str) -> dict[str, Figures]:
    """Give a row to each case of figures named "case/figure". `name` is its name's format."""
    rows: dict[str, Figures] = defaultdict(dict)
    for contender, figures in table.items():
        for key, value in figures.items():
            case, _, figure = key.partition("/")
            rows[name.format(contender=contender, case=case)][figure] = value
    return dict(rows)


class Meter:
    """What a process and its children spend from now on, and what the whole machine does."""

    def __init__(self, pid: int) -> None:
        root = psutil.Process(pid)
        self._processes = [root, *root.children(recursive=True)]
        self._peak = 0
        self._start = self._read()

    def sample(self) -> None:
        if self._processes[0].status() == psutil.STATUS_ZOMBIE:
            sys.exit("a contender has stopped")
        self._peak = max(self._peak, sum(one.memory_info().rss for one in self._processes))

    def figures(self, count: int) -> Figures:
        self.sample()
        seconds, own, machine = (b - a for a, b in zip(self._start, self._read(), strict=True))
        return {
            "per_second": count / seconds,
            "cpu_us": own / count * 1e6,
            "machine_cpu_us": machine / count * 1e6,
            "peak_mb": self._peak / 1e6,
        }

    def cpu_us(self, count: int) -> float:
        return (self._read()[1] - self._start[1]) / count * 1e6

    def _read(self) -> tuple[float, float, float]:
        own = sum(sum(process.cpu_times()[:2]) for process in self._processes)
        times = psutil.cpu_times()
        return time.perf_counter(), own, sum(times) - times.idle - getattr(times, "iowait", 0)


def percentiles(seconds: list[float]) -> Figures:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    found = {f"p{rank}_ms": round(cuts[rank - 1] * 1000, 3) for rank in (50, 95, 99)}
    return found | {"calls": len(seconds)}


async def arrival(due: float) -> float:
    """Wait until then, and return the time to measure from: a late start counts as latency."""
    await asyncio.sleep(due - time.perf_counter())
    return min(time.perf_counter(), due + TIMER_SECONDS)


async def at_fixed_rate(call: Callable[[int], Awaitable[object]], rate: float, count: int) -> Run:
    """Calls start on time whether or not earlier ones have ended, so queueing is not hidden."""

    async def timed(number: int, started: float) -> float:
        await call(number)
        return time.perf_counter() - started

    tasks, start = [], time.perf_counter()
    for number in range(count):
        tasks.append(asyncio.create_task(timed(number, await arrival(start + number / rate))))
    return {"latency": await asyncio.gather(*tasks), "rate": rate}


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        sys.exit(f"{what} is wrong: expected {expected!r:.300}, but found {found!r:.300}")
