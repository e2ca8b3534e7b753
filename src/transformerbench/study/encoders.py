"""The curated sentence encoders, which `screen` tries when a study lists no models."""

import csv
from typing import NamedTuple

from transformerbench.storage.files import ENCODERS


class CuratedEncoder(NamedTuple):
    name: str
    source: str
    multilingual: bool
    licence: str
    prompt: str  # that its authors ask for in a classifier


def curated_encoders(languages: str | None = None) -> list[CuratedEncoder]:
    """In the order in which to try them, which is the quickest first within each group.

    English encoders stay in the list for other languages, where they sometimes win.
    """
    with ENCODERS.open(encoding="utf-8", newline="") as file:
        encoders = [
            CuratedEncoder(
                row["name"],
                row["source"],
                row["languages"] != "English",
                row["licence"],
                row["prompt"],
            )
            for row in csv.DictReader(file)
        ]
    if languages == "english":
        return [encoder for encoder in encoders if not encoder.multilingual]
    if languages == "multilingual":
        return sorted(encoders, key=lambda encoder: not encoder.multilingual)
    return encoders
