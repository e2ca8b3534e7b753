"""Which labels are one label, spelt in several ways, and which only look as if they were."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches

from transformerbench.data.values import trimmed
from transformerbench.errors import Message

# Marks of direction, joiners, soft hyphens, variation selectors and control characters.
INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    r"\ufe00-\ufe0f\ufeff]"
)
OTHER_WIDTH = re.compile(r"[\uff00-\uffef]+")
# Three digits after a comma may be thousands.
DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d{1,2})$")
WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")
# As Excel writes them in its commonest languages.
TRUTHS = dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), "1")
TRUTHS |= dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), "0")
ANSWERS = TRUTHS | dict.fromkeys(("yes", "ja", "oui", "sí", "si", "sim"), "1")
ANSWERS |= dict.fromkeys(("no", "nein", "non", "não", "nee"), "0")
NO_LABEL = {"-", "?", "na", "n/a", "#n/a", "#nv", "<na>", "nan", "null", "unlabelled", "unlabeled"}
LISTED = 5
MOST_COMPARED = 1000  # labels, since each is compared with each
RARER_TIMES = 4  # a typing error is at least so much rarer than the right spelling


def visible(label: str) -> str:
    return trimmed(INVISIBLE.sub("", label))


def plain_width(text: str) -> str:
    """East Asian keyboards type letters and digits in full width."""
    return OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def label_identity(label: str, decimal_comma: bool = True) -> str:
    """The same for labels that differ only in case, spacing or width, or as 1 and 1.0 do."""
    text = unicodedata.normalize("NFC", plain_width(visible(label)))
    text = " ".join(text.casefold().replace("\N{MINUS SIGN}", "-").split())
    return WHOLE_NUMBER.sub(r"\1", DECIMAL_COMMA.sub(r"\1.\2", text) if decimal_comma else text)


def identity_among(labels: Collection[str], decimal_comma: bool = True) -> Callable[[str], str]:
    """Where these labels are all truth values, `True` is also `1`. Beside a `2`, it is not."""
    own = {label_identity(label) for label in labels} - NO_LABEL - {"-1"}
    aliases = TRUTHS if own <= {*TRUTHS, *TRUTHS.values()} else {}

    def identity(label: str) -> str:
        plain = label_identity(label, decimal_comma)
        return aliases.get(plain, plain)

    return identity


def merge_spellings(
    typed: Mapping[str, int], decimal_comma: bool = True
) -> tuple[dict[str, str], list[Message]]:
    """From how often each spelling occurs: the label of each, and notes on them."""
    spellings, identity = defaultdict(list), identity_among(typed, decimal_comma)
    for label in sorted(typed, key=lambda label: -typed[label]):
        spellings[identity(label)].append(label)
    merged = [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]
    label_of = {label: _name(same) for same in spellings.values() for label in same}
    rows = {label_of[same[0]]: sum(typed[label] for label in same) for same in spellings.values()}
    return label_of, [*_merge_notes(merged), *_lookalike_notes(rows)]


def _merge_notes(merged: list[str]) -> Iterator[Message]:
    for same in merged[:LISTED]:
        yield f"The labels {same} count as one. If they differ, rename one."
    if merged[LISTED:]:
        yield (
            f"{len(merged) - LISTED:,} more labels have several spellings. Check them with "
            "`transformerbench inspect`."
        )


def _name(spellings: list[str]) -> str:
    """The commonest. A joiner may belong to a word or an emoji, so it is kept inside one."""
    name = min(spellings, key=lambda label: bool(INVISIBLE.search(label)))
    return trimmed(re.sub(f"^(?:{INVISIBLE.pattern})+|[\u200b\u200e\u200f]", "", trimmed(name)))


def _lookalike_notes(rows: Mapping[str, int]) -> list[Message]:
    pairs = [
        f"{rare!r} ({rows[rare]:,}) and {common!r} ({rows[common]:,})"
        for rare, common in (_lookalikes(rows) if len(rows) <= MOST_COMPARED else [])
    ]
    more = f", and {len(pairs) - LISTED:,} more" if pairs[LISTED:] else ""
    note: Message = (
        f"These labels count apart, but look like spellings of one another: "
        f"{'; '.join(pairs[:LISTED])}{more}. If they are, spell them alike in the file."
    )
    return [note] if pairs else []


def _lookalikes(rows: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each label that resembles a commoner one, with that one."""
    commoner: dict[str, str] = {}
    for label in sorted(rows, key=lambda label: -rows[label]):
        if not (bare := _bare(label)):
            continue
        usual = [b for b, other in commoner.items() if rows[other] >= RARER_TIMES * rows[label]]
        if like := bare if bare in commoner else _mistyped(bare, usual):
            yield label, commoner[like]
        commoner.setdefault(bare, label)


def _bare(label: str) -> str:
    """Without accents and idle punctuation. That of `C++` or `A-` has a meaning, and stays."""
    text = unicodedata.normalize("NFKD", label_identity(label))
    text = re.sub(r"[\u0300-\u036f]|(?<=[^\W\d])[-_/ ]+(?=\w)", "", text)
    text = re.sub(r"""^['"\[(“«]+|['"\]).,;:!?”»。 ]+$""", "", text)
    return ANSWERS.get(text, text)


def _mistyped(bare: str, usual: list[str]) -> str | None:
    """A letter off, or the start of a word. Labels with digits are codes, which are all alike."""
    if len(bare) < 3 or any(map(str.isdigit, bare)):
        return None
    started = [other for other in usual if other.startswith(bare) and len(bare) == 3]
    similar = [other for other in usual if abs(len(other) - len(bare)) <= 1]
    return next(iter(get_close_matches(bare, similar, 1, 0.8) + started), None)


def missing_markers(rows: Mapping[str, int]) -> list[str]:
    """The labels that are likely to mean "no label"."""
    counts = {label_identity(label): count for label, count in rows.items()}
    markers = set(NO_LABEL)
    others = {label: count for label, count in counts.items() if label not in (*NO_LABEL, "-1")}
    # On a scale such as -1, 0, 1 it is a class, unless it is far rarer or commoner than the rest.
    if len(others) > 1 and not any(label.startswith("-") for label in others):
        usual = min(others.values()) / 3 <= counts.get("-1", 0) <= sum(others.values())
        if not (usual and set(others) == {"0", "1"}):
            markers.add("-1")
    return [label for label in rows if label_identity(label) in markers]


def as_key(labels: Collection[str]) -> str:
    """The line of a study that leaves these labels out."""
    return f"`unlabelled: {json.dumps([label[:60] for label in labels], ensure_ascii=False)}`"
