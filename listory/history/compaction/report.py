"""What a compaction did. `--json` prints the same fields."""

from dataclasses import dataclass, field


@dataclass
class CompactionReport:
    """Rows are counted as their commits succeed."""

    rows_read: int = 0
    rows_reread: int = 0  # These were in the files that needed rewriting.
    removed: int = 0  # Requests covered these adds and changes.
    blanked: int = 0  # These scalars and changes lost a value that held an erased id.
    past_retention: int = 0
    duplicates: int = 0
    requests_dropped: int = 0
    requests_kept: int = 0  # The store has no marker for these.
    files_rewritten: int = 0
    files_written: int = 0
    files_deleted: int = 0
    bytes_deleted: int = 0
    # No commit names these files, but one may yet. They may hold rows that should be forgotten.
    orphans_left: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
