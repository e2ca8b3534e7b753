"""Turning an example's number into its row and line in the user's file."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from transformerbench.data.records import Cleaned, Prepared
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import job_results
from transformerbench.reporting.tables import SectionResult


def point_into_files(manifest: Manifest, results: Iterable[SectionResult]) -> None:
    """In each table with `row` and `line`. They come with `row` counting the examples."""
    tables = [t for each in results for t in each.tables.values() if {"row", "line"} <= set(t)]
    places = {j.dataset: p.places for _, j, p in job_results(manifest, "prepare", Prepared) if p}
    # For each row that cleaning emptied, how many examples are left ahead of it.
    ahead = {
        job.dataset: [position - count for count, position in enumerate(cleaned.emptied)]
        for _, job, cleaned in job_results(manifest, "clean", Cleaned)
        if cleaned
    }

    def place(dataset: str, row: int) -> tuple[int, int | None]:
        position = row - 1 + bisect_right(ahead.get(dataset, []), row - 1)
        return places[dataset].of(position) if dataset in places else (position + 1, None)

    for table in (table for table in tables if len(table)):
        found = list(map(place, table["dataset"], table["row"]))
        table[["row", "line"]] = np.array(found, object)
