"""The time and the peak memory of `training_batches`, each run in a process of its own."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import pyarrow.compute as pc

import listory
from bench.measure import Contenders, Figures, expect, interleaved
from bench.stage import Plan
from bench.training.ratings import QUERIES, Ratings, config_of, labels_of
from infra.project import ROOT


def measure(sizes: Sequence[Ratings], plan: Plan) -> dict[str, Figures]:
    contenders: Contenders = {f"{one.size:,} labels": partial(_run, one) for one in sizes}
    return interleaved(contenders, plan.runs, warms_up=False)  # The files were just written.


def _run(ratings: Ratings, _: int) -> Figures:
    command = [sys.executable, "-m", __name__, str(ratings.folder)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"streaming {ratings.size:,} labels ended with status {done.returncode}")
    rows, total, seconds, peak = json.loads(done.stdout)
    expect((rows, total), (ratings.size, ratings.total), "the number of rows, or their films' sum,")
    return {"seconds": seconds, "per_second": rows / seconds, "peak_mb": peak / 1e6}


def _stream(folder: Path) -> tuple[int, int, float, int]:
    """Imports and sums are not timed. The former would flatter the ratio of the two sizes."""
    import_module("listory.training.local")
    rows = total = 0
    seconds, started = 0.0, time.perf_counter()
    for batch in listory.training_batches(
        labels_of(folder), QUERIES, "rated_at", config=config_of(folder), progress=False
    ):
        seconds += time.perf_counter() - started
        rows += len(batch)
        total += pc.sum(batch["films"].flatten(), min_count=0).as_py()
        started = time.perf_counter()
    return rows, total, seconds + time.perf_counter() - started, _peak_bytes()


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's memory.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    print(json.dumps(_stream(Path(sys.argv[1]))))
