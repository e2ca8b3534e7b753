"""What a word is, in any script that puts spaces between them."""

import unicodedata

import regex

# Unlike that of `re`, this \w holds the marks that Hindi writes its vowels with.
WORD = regex.compile(r"\w+(?:['\u2019-]\w+)*")


def word_identity(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower().replace("\u2019", "'")
