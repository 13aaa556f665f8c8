"""skew."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import listory
from listory.core.text import pluralize, safe_repr
from pipeline.cli import output
from pipeline.cli.history import run_on_history
from pipeline.cli.options import AsJson, Config

if TYPE_CHECKING:
    from listory.config import Settings
    from listory.stores.base import Store
    from pipeline.ops.skew.report import FeatureSkew

HEADINGS = "FEATURE", "RESULT", "IDS", "DIFFER", "SAME ITEMS", "ONLY IN STORE", "ONLY IN HISTORY"


def skew(
    features: Annotated[
        list[str] | None,
        typer.Option("--feature", metavar="FEATURE", help="Only this one. May be repeated."),
    ] = None,
    sample: Annotated[
        int, typer.Option(min=2, max=10_000, help="At most this many ids of each feature.")
    ] = 1000,
    timeout_seconds: Annotated[
        float,
        typer.Option("--timeout", min=1, max=86_400, help="Seconds to wait for a stalled worker."),
    ] = 30,
    as_json: AsJson = False,
    _config: Config = None,
) -> None:
    """Compare history with what the store serves, on a sample. It changes nothing."""

    async def run(settings: "Settings", store: "Store") -> "list[FeatureSkew]":
        from pipeline.ops.history_status import wait_for_both_groups
        from pipeline.ops.skew.check import SkewCheck

        def catch_up(streams: Sequence[str]) -> None:
            output.warn("Some items differ. Looking again once the workers have caught up...")
            wait_for_both_groups(settings, streams, timeout_seconds)

        check = SkewCheck(settings, store, catch_up)
        work = check.run(features or (), sample)
        return await output.with_progress(work, "ids read", lambda: check.ids_read)

    found = run_on_history(run)
    if as_json:
        output.as_json({"features": list(map(asdict, found))})
    else:
        _show(found)
    if differing := [one.feature for one in found if one.differing_ids]:
        raise listory.ListoryError(f"history and the store differ in {', '.join(differing)}")
    missed = [one.feature for one in found if not one.ids]
    if len(missed) == len(found) or (features and missed):
        raise listory.ListoryError(f"nothing was compared of {', '.join(missed) or 'any feature'}")
    if not as_json:
        whole = sum(one.verdict == "same" for one in found)
        rest = f" The other {len(found) - whole} could not be compared in full."
        ending = f"No skew in {whole} of {pluralize(len(found), 'feature')}."
        output.say(ending + rest * (whole < len(found)))


def _show(found: "list[FeatureSkew]") -> None:
    rows: list[Sequence[str]] = [HEADINGS]
    for one in found:
        counts = one.ids, one.differing_ids, one.same, one.only_in_store, one.only_in_history
        rows.append([one.feature, one.verdict, *(f"{n:,}" if one.ids else "-" for n in counts)])
    output.table(rows)
    for one in found:
        if one.examples:
            output.say(f"{one.feature} differs for {', '.join(map(safe_repr, one.examples))}.")
        for note in one.notes:
            output.say(f"{one.feature}: {note}.")
