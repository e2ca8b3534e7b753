"""Counting texts' n-grams under their hashes, so that a model holds no piece of a text.

Saved models depend on every constant here. scikit-learn's `HashingVectorizer` makes a Python string
of each n-gram, and is several times slower.
"""

import re
from collections.abc import Iterator, Sequence
from zlib import crc32

import numpy as np
import regex
from numpy.typing import NDArray
from scipy import sparse

# An ideograph is a word by itself. Unlike `re`, this library keeps a vowel sign in its word.
TOKEN = regex.compile(r"[^\W\p{Han}]+|\S")
# An account's or a phone's number could be pieced together again by hashing all runs of digits.
LONG_NUMBER = re.compile(r"\d(?:[\s-]?\d){7,}")
LONGEST_WORDS, LONGEST_CHARACTERS = 2, 3
# Few enough that countless words share each hash, and enough that those of one dataset seldom do.
BITS = 24
BUCKETS = 2**BITS  # for words. As many for characters follow.
MIXER = np.uint64(0x9E3779B97F4A7C15)


def count_ngrams(texts: Sequence[str]) -> sparse.csr_array:
    """A row for each text, and a column for each bucket."""
    masked = (LONG_NUMBER.sub("00000000", text.lower()) for text in texts)
    spaced = [f" {' '.join(TOKEN.findall(text))} " for text in masked]
    words = [text.encode().split() for text in spaced]
    word_ids = np.array([crc32(word) for each in words for word in each], np.uint64)
    letters = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32).astype(np.uint64)
    keys = [
        *_hashed(word_ids, list(map(len, words)), LONGEST_WORDS, 0),
        *_hashed(letters, list(map(len, spaced)), LONGEST_CHARACTERS, BUCKETS),
    ]
    found, counts = np.unique(np.concatenate(keys), return_counts=True)
    starts = found.searchsorted(2 * BUCKETS * np.arange(len(texts) + 1))
    cells = counts.astype(np.float32), (found % (2 * BUCKETS)).astype(np.int32)
    return sparse.csr_array((*cells, starts.astype(np.int32)), (len(texts), 2 * BUCKETS))


def _hashed(
    units: NDArray[np.uint64], lengths: list[int], longest: int, first_bucket: int
) -> Iterator[NDArray[np.int64]]:
    """Each n-gram's row and bucket as one number. `lengths` are the rows' counts of units."""
    rows = np.repeat(2 * BUCKETS * np.arange(len(lengths)) + first_bucket, lengths)
    hashes = np.ones(len(units) + 1, np.uint64)
    for last in range(longest):
        hashes = (hashes[:-1] + units[last:]) * MIXER
        starts = rows[: len(hashes)]
        yield (starts + (hashes >> np.uint64(64 - BITS)).view(np.int64))[starts == rows[last:]]
