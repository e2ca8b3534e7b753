"""The optional cleaning of a dataset's texts."""

from collections.abc import Callable
from functools import lru_cache, partial

import regex
from pydantic import BaseModel

from transformerbench.data.languages import (
    UNSPACED,
    WORD,
    has_stopwords,
    is_stopword,
    language_name,
    stopwords_of,
    word_identity,
)

CONTRACTION = regex.compile(r"(?i)(?<=\w)['\u2019](?=(?:[stdmy]|re|ve|ll)\b)")
PUNCTUATION = regex.compile(r"[\p{P}$+<=>^`|~]+")  # ASCII counts those symbols as punctuation
REMEMBERED_WORDS = 2**18
LEMMATIZER_CODES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs"}


class Cleaning(BaseModel):
    """The settings of the `clean` job. Languages are ISO 639 codes."""

    lowercase: bool = False
    remove_punctuation: bool = False
    stopwords: list[str] = []
    extra_stopwords: list[str] = []
    stem: str | None = None
    lemmatize: str | None = None


def cleaner(cleaning: Cleaning) -> Callable[[str], str]:
    """Stopwords go first, while "don't" still has its apostrophe."""
    stopped = stopwords_of(cleaning.stopwords, cleaning.extra_stopwords)
    root = _stemmer(cleaning.stem) if cleaning.stem else None
    root = _lemmatizer(cleaning.lemmatize) if cleaning.lemmatize else root

    @lru_cache(REMEMBERED_WORDS)
    def replacement(word: str) -> str:
        identity = word_identity(word)
        return "" if is_stopword(identity, stopped) else root(identity) if root else word

    def clean(text: str) -> str:
        if stopped or root:
            text = WORD.sub(lambda match: replacement(match[0]), text)
        if cleaning.remove_punctuation:
            text = PUNCTUATION.sub(" ", CONTRACTION.sub("", text))
        if stopped or cleaning.remove_punctuation:
            text = " ".join(text.split())
        return text.lower() if cleaning.lowercase else text

    return clean


def check_cleaning(cleaning: Cleaning) -> None:
    """Raise `ValueError` for what no library here can do."""
    for code in cleaning.stopwords:
        if not has_stopwords(code):
            why = "has no list of stopwords. List your own in `extra_stopwords`"
            if code in UNSPACED:
                why = "puts no space between words, so its stopwords cannot be found"
            raise ValueError(f"{language_name(code)} {why}.")
    if phrases := [word for word in cleaning.extra_stopwords if not WORD.fullmatch(word)]:
        raise ValueError(f"{phrases[0]!r} is not one word. List each as in [one, two].")
    if cleaning.stem and cleaning.lemmatize:
        raise ValueError("`stem` and `lemmatize` do one job. Keep one of them.")
    if cleaning.stem and not _stemmer(cleaning.stem):
        advice = "Use `lemmatize`, or leave" if _lemmatizer(cleaning.stem) else "Leave"
        name = language_name(cleaning.stem)
        raise ValueError(f"Snowball has no stemmer for {name}. {advice} `stem` out.")
    if cleaning.lemmatize and not _lemmatizer(cleaning.lemmatize):
        advice = "Use `stem`, or leave" if _stemmer(cleaning.lemmatize) else "Leave"
        name = language_name(cleaning.lemmatize)
        raise ValueError(f"Simplemma has no lemmas for {name}. {advice} `lemmatize` out.")


def _stemmer(code: str) -> Callable[[str], str] | None:
    import Stemmer

    try:
        return Stemmer.Stemmer(code).stemWord  # type: ignore[no-any-return]
    except KeyError:
        return None


def _lemmatizer(code: str) -> Callable[[str], str] | None:
    import simplemma
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    code = LEMMATIZER_CODES.get(code, code)
    return partial(simplemma.lemmatize, lang=code) if code in SUPPORTED_LANGUAGES else None
