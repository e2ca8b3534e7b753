"""Words and languages: their names, their stopwords, and which one a text is in."""

import tempfile
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import regex
from babel import Locale

from transformerbench.errors import suggest
from transformerbench.storage.files import writing

# Unlike that of `re`, this \w holds the marks that Hindi writes its vowels with.
WORD = regex.compile(r"[\p{L}\p{N}]\w*(?:['\u2019-][\p{L}\p{N}]\w*)*")

UNKNOWN = "und"
UNSPACED = {"zh", "ja", "th", "km", "lo", "my", "bo", "dz", "yue", "wuu"}
SAME = {"fil": "tl", "nb": "no"}
LEAST_CONFIDENCE = 0.15  # among 140 languages; digits and made-up words stay under it
DETECTED_CHARACTERS = 1000


def word_identity(word: str) -> str:
    lowered = unicodedata.normalize("NFC", word).replace("İ", "i").lower()
    return lowered.replace("\u2019", "'")


@cache
def _names() -> dict[str, str]:
    return {code: name for code, name in Locale("en").languages.items() if code.isalpha()}


def language_name(code: str) -> str:
    return _names().get(code, code)


def language_code(typed: str) -> str:
    """The ISO 639 code for an English name or a code, in any case."""
    for code, name in _names().items():
        if typed.casefold() in (code, name.casefold()):
            return SAME.get(code, code)
    switch = typed.casefold() in ("true", "false", "yes")
    hint = "Name one, such as english." if switch else suggest(typed, _names().values())
    raise ValueError(f"{typed!r} is not a language. {hint}")


def has_stopwords(code: str) -> bool:
    import stopwordsiso

    return code not in UNSPACED and bool(stopwordsiso.has_lang(code))


def stopwords_of(codes: Iterable[str], extra: Iterable[str]) -> set[str]:
    """Those of these languages and the `extra` ones, each as its `word_identity`."""
    import stopwordsiso

    words = set(extra)
    for code in codes:
        listed = stopwordsiso.stopwords(code)
        if code == "en":
            # Stopwords ISO's 1,298 English words take in "good", "computer" and Tagalog's "si".
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            listed = ENGLISH_STOP_WORDS | {word for word in listed if "'" in word}
        words |= listed
    return set(map(word_identity, words))


def is_stopword(identity: str, stopwords: Container[str]) -> bool:
    """French joins two of them, as in "c'est"."""
    return identity in stopwords or all(part in stopwords for part in identity.split("'"))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    with writing(Path(tempfile.gettempdir())):  # where the library unpacks its model
        return LanguageIdentifier.from_model_file(
            MODEL_FILE, norm_probs=True, min_confidence=LEAST_CONFIDENCE
        )


def detect_languages(texts: Iterable[str]) -> Counter[str]:
    return Counter(_identifier().classify(text[:DETECTED_CHARACTERS])[0] for text in texts)
