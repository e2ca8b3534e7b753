"""Bytes to text, for every file that a user saves."""

import codecs

from bs4 import UnicodeDammit

from transformerbench.errors import UserError

USUAL = ["utf-8", "cp1252"]


def decode(content: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding: the one that a byte-order mark names, else the first that fits.

    A detector that goes by statistics takes some valid UTF-8 for Windows-1252.
    """
    if not content:
        raise UserError(f"{name} is empty.")
    allowed = [codecs.lookup(encoding).name] if encoding else USUAL
    decoded = UnicodeDammit(content, user_encodings=allowed)
    text = decoded.unicode_markup or ""
    used = codecs.lookup(decoded.original_encoding or allowed[0]).name
    guessed = used not in allowed and not decoded.detector.sniffed_encoding
    if guessed or decoded.contains_replacement_characters:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise UserError(
            f"{name} is not text in {expected}. Save it as UTF-8 or, for a dataset, "
            "set its `encoding`."
        )
    if "\0" in text:
        raise UserError(
            f"{name} is not text: it holds NUL characters. If it is UTF-16 without a byte-order "
            "mark, set the dataset's `encoding` to utf-16-le."
        )
    return text, used
