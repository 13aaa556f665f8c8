"""A query's bounds in time, for many labels at once. `meaning.selection` gives them for one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from listory.core import bounds, times
from listory.engine.meaning.plans import Plan
from listory.engine.meaning.selection import ALL
from listory.history.arrays import Ints


class Edge(NamedTuple):
    """A time that is fixed, or that slides at some distance from the label's."""

    offset: int
    slides: bool

    @classmethod
    def of(cls, bound: str | int) -> Self:
        return cls(
            max(bounds.moment_of(bound, 0, ""), -times.END_OF_TIME), bounds.is_relative(bound)
        )

    def at(self, label_times: Ints) -> Ints:
        return label_times + self.offset if self.slides else np.full(len(label_times), self.offset)

    def less(self, length: int) -> Self:
        return type(self)(self.offset - min(length, 2 * times.END_OF_TIME), self.slides)


LABEL = Edge(0, slides=True)


@dataclass(frozen=True)
class Windows:
    """An item is in a window if it is before `end`, and at or after all of the window's starts."""

    end: Edge
    starts: Mapping[str, tuple[Edge, ...]]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        request = plan.request
        end = LABEL if request.until is None else Edge.of(request.until)
        since = Edge(0, slides=False) if request.since is None else Edge.of(request.since)
        starts = {
            name: (since,) if name == ALL else (since, end.less(bounds.length_of(name, "")))
            for name, *_ in plan.selection.windows
        }
        return cls(end, starts)

    def start(self, name: str, label_times: Ints) -> Ints:
        return reduce(np.maximum, (edge.at(label_times) for edge in self.starts[name]))

    def earliest(self, label_times: Ints) -> Ints:
        return reduce(np.minimum, (self.start(name, label_times) for name in self.starts))


WHOLE = Windows(LABEL, {ALL: (Edge(0, slides=False),)})
