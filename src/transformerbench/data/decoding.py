"""Bytes to text, for every file that a user saves."""

import charset_normalizer

from transformerbench.errors import UserError

# Left to choose among all encodings, the library takes Windows-1252 for Windows-1250.
USUAL = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def decode(content: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding. The threshold is lifted because tables are not prose."""
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=[encoding] if encoding else USUAL,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match):
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise UserError(
            f"{name} is not text in {expected}. Save it as UTF-8 or, for a dataset, "
            "set its `encoding`."
        )
    return str(match), match.encoding
