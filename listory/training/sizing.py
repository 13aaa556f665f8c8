"""How many labels to answer at once, so that a batch has a bounded size."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from listory.api.queries import AggregateRequest, ListRequest
from listory.core.model import Feature
from listory.training.job import Job

BATCH_BYTES = 256 << 20  # This allows for a copy, which joining a batch's chunks makes.
Parts = Iterator[tuple[Feature, pa.Table]]


class Sizing:
    """Learns how long each feature's values and details are, as history is read."""

    def __init__(self) -> None:
        self._text_bytes: Counter[Feature] = Counter()

    def watch(self, parts: Parts) -> Parts:
        for feature, rows in parts:
            size = _mean_bytes(rows["value"]) + _mean_bytes(rows["details"])
            self._text_bytes[feature] = max(self._text_bytes[feature], size)
            yield feature, rows

    def labels_at_once(self, job: Job) -> int:
        size = 100
        for name, (request, features, _) in job.queries.items():
            items = 1
            if isinstance(request, ListRequest):
                items = int(request.limit)
            elif isinstance(request, AggregateRequest) and request.group_by is not None:
                items = request.top
            cells = sum(_leaves(output.type) for output in job.outputs[name])
            size += items * (8 * cells + 2 * max(self._text_bytes[one] for one in features))
        return max(1, BATCH_BYTES // size)


def _mean_bytes(column: pa.ChunkedArray) -> int:
    texts = [chunk.dictionary for chunk in column.chunks if len(chunk.dictionary)]
    return max((some.nbytes // len(some) for some in texts), default=0)


def _leaves(kind: pa.DataType) -> int:
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1
