"""Texts that differ only in their numbers or in a few words, found by MinHash in linear time."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import or_
from zlib import crc32

import numpy as np
import regex
import scipy  # which loads its slow parts only when they are used
from numpy.typing import NDArray

from transformerbench.data.classes import unordered_identity
from transformerbench.data.examples import Text, joined

Numbers = NDArray[np.intp]

WORD = regex.compile(r"[^\W\p{Han}]+|[\p{Han}\p{So}]")  # an ideograph or an emoji is a word
NUMBER = regex.compile(r"(?<![^\W\p{Han}])[^\W\d\p{Han}]*+\d(?:[^\W\p{Han}]|[-.,:/]\d)*+")
REFERENCE = regex.compile(r"\d{4,}|\b\d{3}\b")  # unlike a rating, or a name such as A320
# With so many numbers, as in a table's row, they are the text's content.
MANY_NUMBERS, NUMBERS_SHARE = 3, 0.25
LEAST_SHARED = 0.8  # of the distinct words of two near copies together
MOST_WORDS = 64  # of a text, those with the lowest hashes
# Two texts with `LEAST_SHARED` meet in at least one band 99.8% of the time.
BANDS, BAND_HASHES = 16, 5
CHUNK_ROWS = 50_000
TEMPLATE_ROWS = 20  # so many copies can be a template, which later rows will follow too


def words_of(text: Text) -> list[str]:
    """Without case and punctuation, and with one word for any number, date or reference."""
    plain = joined(text).casefold()
    masked, numbers = NUMBER.subn("0", plain)
    words = WORD.findall(masked)
    if numbers >= max(MANY_NUMBERS, NUMBERS_SHARE * len(words)):
        return WORD.findall(plain)
    return words or [plain]


def trained_on(texts: Sequence[Text], training: Sequence[Text], is_prose: bool) -> list[bool]:
    """For each text, whether a training row has it, perhaps with other references or punctuation.

    In a text that is made of several columns, the numbers count.
    """
    equal = set(map(unordered_identity, training))
    exactly = [unordered_identity(text) in equal for text in texts]
    if not is_prose:
        return exactly
    rows = Counter(map(_without_references, training))
    nearly = [0 < rows[_without_references(text)] < TEMPLATE_ROWS for text in texts]
    # If all of them follow the training rows' patterns, then so will later rows.
    return exactly if all(nearly) else list(map(or_, exactly, nearly))


def _without_references(text: Text) -> str:
    plain = REFERENCE.sub("000", joined(text).casefold())
    return " ".join(WORD.findall(plain)) or plain


def near_copies(texts: Iterable[Text]) -> Numbers:
    """A number for each text, which it shares with all that a chain of near copies leads to."""
    words, starts = array("i"), array("q", [0])
    for text in texts:
        words.extend(sorted({crc32(word.encode()) >> 1 for word in words_of(text)})[:MOST_WORDS])
        starts.append(len(words))
    if not (rows := len(starts) - 1):
        return np.empty(0, np.intp)
    cells = np.ones(len(words), bool), np.frombuffer(words, np.int32)
    index = np.int32 if len(words) < 2**31 else np.int64
    sets = scipy.sparse.csr_array((*cells, np.array(starts, index)), (rows, 2**31 - 1))
    found = np.arange(rows)
    for keys in _band_keys(sets):
        # Each row is compared with its neighbour in its bucket alone, so a crowd costs no more.
        order = np.lexsort((found, keys))
        one, other = order[:-1], order[1:]
        meet = (keys[one] == keys[other]) & (found[one] != found[other])
        one, other = one[meet], other[meet]
        alike = _are_alike(sets, one, other)
        links = np.ones(alike.sum(), bool), (found[one[alike]], found[other[alike]])
        graph = scipy.sparse.coo_array(links, (rows, rows))
        found = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][found]
    return found.astype(np.intp)


def _band_keys(sets: "scipy.sparse.csr_array") -> Iterator[NDArray[np.uint64]]:
    rows, generator = sets.shape[0], np.random.default_rng(0)
    for factors in generator.integers(2**64, size=(BANDS, BAND_HASHES), dtype=np.uint64) | 1:
        keys = np.zeros(rows, np.uint64)
        for start in range(0, rows, CHUNK_ROWS):
            ends = sets.indptr[start : start + CHUNK_ROWS + 1]
            words = sets.indices[ends[0] : ends[-1]].astype(np.uint64) + 1
            for factor in factors:
                lowest = np.minimum.reduceat(words * factor, ends[:-1] - ends[0])
                keys[start : start + CHUNK_ROWS] += lowest
        yield keys


def _are_alike(sets: "scipy.sparse.csr_array", one: Numbers, other: Numbers) -> NDArray[np.bool_]:
    sizes, shared = np.diff(sets.indptr), np.zeros(len(one))
    for start in range(0, len(one), CHUNK_ROWS):
        some = slice(start, start + CHUNK_ROWS)
        shared[some] = np.diff(sets[one[some]].multiply(sets[other[some]]).indptr)
    return np.asarray(shared >= LEAST_SHARED * (sizes[one] + sizes[other] - shared) - 1e-9)
