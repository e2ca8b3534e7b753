"""What a word is, in any script that puts spaces between them."""

import unicodedata
from collections.abc import Container

import regex

# Unlike that of `re`, this \w holds the marks that Hindi writes its vowels with.
WORD = regex.compile(r"[\p{L}\p{N}]\w*(?:['\u2019-][\p{L}\p{N}]\w*)*")


def word_identity(word: str) -> str:
    lowered = unicodedata.normalize("NFC", word).replace("İ", "i").lower()
    return lowered.replace("\u2019", "'")


def is_stopword(identity: str, stopwords: Container[str]) -> bool:
    """French joins two of them, as in "c'est"."""
    return identity in stopwords or all(part in stopwords for part in identity.split("'"))
