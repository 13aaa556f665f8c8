"""What was found for each feature."""

from dataclasses import dataclass, field
from typing import Literal

# An unsettled feature differs, but its workers were not seen to catch up.
Verdict = Literal["same", "same in part", "skew", "unsettled", "not compared"]


@dataclass
class FeatureSkew:
    """The counts are of items, but for those named as ids."""

    feature: str
    verdict: Verdict = "not compared"
    ids: int = 0
    differing_ids: int = 0
    same: int = 0
    only_in_store: int = 0
    only_in_history: int = 0
    ties: int = 0  # The two sides kept different ones of two duplicates, which is allowed.
    examples: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
