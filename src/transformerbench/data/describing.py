"""Lengths, languages and commonest words, and the `describe` job. No measurement depends on it."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from transformerbench.data.languages import (
    DETECTED_CHARACTERS,
    UNKNOWN,
    UNSPACED,
    WORD,
    detect_languages,
    has_stopwords,
    is_stopword,
    language_name,
    stopwords_of,
    word_identity,
)
from transformerbench.data.records import UNDETERMINED, Described

SAMPLED_ROWS = 2000
MAIN_LANGUAGE_SHARE = 0.05
COMMONEST = 20
# Numbers, ids and addresses are no words, and counting them would take memory without bound.
LONGEST_WORD = 30
ADDRESS_OR_TAG = re.compile(r"(?:https?://|www\.).*|</?[a-z]+")
PIECES_AT_ONCE = 500_000


class Sample:
    """Every text that is added has the same chance to be in it."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._seen, self._random = 0, random.Random(0)

    def add(self, text: str) -> None:
        self._seen += 1
        if self._seen <= SAMPLED_ROWS:
            self.texts.append(text[:DETECTED_CHARACTERS])
        elif (place := self._random.randrange(self._seen)) < SAMPLED_ROWS:
            self.texts[place] = text[:DETECTED_CHARACTERS]


def describe(
    texts: Iterable[str], stopwords: Sequence[str] = (), extra_stopwords: Sequence[str] = ()
) -> Described:
    """The stopwords of English and of the main languages are left out, besides those given."""
    lengths: Counter[int] = Counter()
    pieces: Counter[str] = Counter()
    words: Counter[str] = Counter()
    sample = Sample()
    for text in texts:
        split = text.split()
        lengths[len(split)] += 1
        pieces.update(split)
        sample.add(text)
        if len(pieces) > PIECES_AT_ONCE:
            _move_words(pieces, words)
    _move_words(pieces, words)

    detected = dict(detect_languages(sample.texts).most_common())
    main = [c for c, rows in detected.items() if rows >= MAIN_LANGUAGE_SHARE * len(sample.texts)]
    stopped = [code for code in dict.fromkeys(["en", *main, *stopwords]) if has_stopwords(code)]
    left_out = stopwords_of(stopped, extra_stopwords)
    words = Counter({word: n for word, n in words.items() if not is_stopword(word, left_out)})
    return Described(
        lengths=dict(sorted(lengths.items())),
        languages={
            UNDETERMINED if code == UNKNOWN else language_name(code): rows
            for code, rows in detected.items()
        },
        unspaced=bool(UNSPACED & set(main)),
        words=dict(words.most_common(COMMONEST)),
        stopwords=list(map(language_name, stopped)),
    )


def _move_words(pieces: Counter[str], words: Counter[str]) -> None:
    """Each distinct piece between spaces is searched for words once, however often it occurs."""
    for piece, count in pieces.items():
        for word in WORD.findall(ADDRESS_OR_TAG.sub(" ", word_identity(piece))):
            if len(word) <= LONGEST_WORD and not any(map(str.isdigit, word)):
                words[word] += count
    pieces.clear()
