"""Queries that the store or the server works out, beside a client that works them out itself."""

from contextlib import ExitStack

from bench import report
from bench.aggregates import candidates, feeds, lengths
from bench.aggregates.sites import erase_reader, open_sites
from bench.measure import Tables
from bench.stage import Stage


def run(stage: Stage) -> Tables:
    with ExitStack() as cleanup:
        sites, plan = open_sites(stage, cleanup), stage.plan
        stories = candidates.fill(sites, plan)
        tables = {report.CANDIDATES: candidates.measure(sites, stories, plan)}
        tables["A feed of 50 items"] = feeds.measure(sites, plan)
        # The long lists come last, so that compacting them slows nothing that has a goal.
        long_lists = lengths.fill(sites, plan)
        tables["One list"] = lengths.measure(sites, long_lists, plan)
        erase_reader(sites, lengths.ERASED_READER)
        unswept = "while an erasure is unswept"
        tables[f"One list, {unswept}"] = lengths.measure_unswept(sites, long_lists, plan)
        tables[f"The candidates, {unswept}"] = candidates.measure_unswept(sites, stories, plan)
        return tables
