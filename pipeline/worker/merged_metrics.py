"""The metrics of several worker processes, as one worker would give them."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample

# Each process measures a gauge for its whole group or store, so the worst figure is given. That is
# the highest, except for these.
_WORST_WHEN_LOW = {"listory_store_writable", "listory_index_ready", "listory_history_reachable"}


def exposition(by_process: Mapping[int, Iterable[Metric]]) -> bytes:
    return generate_latest(_Merged(by_process))


@dataclass
class _Merged:
    by_process: Mapping[int, Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        series: dict[str, dict[object, Sample]] = {}
        for number, families in self.by_process.items():
            for family in families:
                name, combine = family.name, _combiner(family)
                merged.setdefault(name, Metric(name, family.documentation, family.type))
                # Python's own figures, such as memory, are of one process.
                own = {} if name.startswith("listory_") else {"process": str(number)}
                samples = series.setdefault(name, {})
                for sample in family.samples:
                    labels, value = sample.labels | own, sample.value
                    key = sample.name, frozenset(labels.items())
                    if earlier := samples.get(key):
                        value = combine(earlier.value, value)
                    samples[key] = Sample(sample.name, labels, value)
        for name, family in merged.items():
            family.samples = list(series[name].values())
        return merged.values()


def _combiner(family: Metric) -> Callable[[float, float], float]:
    if family.type != "gauge":
        return operator.add
    return min if family.name in _WORST_WHEN_LOW else max
