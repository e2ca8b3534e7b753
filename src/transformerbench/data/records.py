"""What preparing, cleaning, describing and tokenizing a dataset found."""

from bisect import bisect_right

from pydantic import BaseModel

from transformerbench.data.classes import ClassSize, LabelCounts
from transformerbench.data.reading import LabelKind

UNDETERMINED = "undetermined"

PADDING_BATCH = 32


class NumberSpread(BaseModel):
    """Of a numeric target."""

    least: float
    mean: float
    most: float
    deviation: float


class Counts(BaseModel):
    rows: int  # rows with text
    duplicates: int  # rows minus distinct texts
    mean_words: float
    mean_characters: float
    labels: dict[str, int]  # rows of each class
    # In these three, texts that differ only in case or spacing are one, as they are in the folds.
    distinct_texts: dict[str, int]  # of each class
    conflicting_texts: int  # those with more than one label
    conflicting_rows: int
    label_kind: LabelKind = "class"
    numbers: NumberSpread | None = None
    labelled_rows: int = 0
    distinct_labels: int = 0  # classes, lists of labels, or numbers

    def label_counts(self) -> LabelCounts:
        sizes = {c: ClassSize(rows, self.distinct_texts[c]) for c, rows in self.labels.items()}
        return LabelCounts(self.label_kind, self.labelled_rows, self.distinct_labels, sizes)


class Places(BaseModel):
    """Where the examples stand in their file. It lists only those that follow a gap."""

    positions: list[int] = []  # among the examples, from 0
    rows: list[int] = []  # among all rows below the header, from 1
    lines: list[int] = []  # as an editor or a spreadsheet numbers them

    def add(self, position: int, row: int, line: int) -> None:
        if self.of(position) != (row, line):
            self.positions.append(position)
            self.rows.append(row)
            self.lines.append(line)

    def of(self, position: int) -> tuple[int, int | None]:
        """Its row, and its line if that is known."""
        if (last := bisect_right(self.positions, position) - 1) < 0:
            return position + 1, None
        further = position - self.positions[last]
        return self.rows[last] + further, self.lines[last] + further


class Prepared(Counts):
    rows_without_text: int
    rows_without_label: int | None  # `None` when the dataset names no label column
    format: str
    encoding: str | None  # `None` unless the file is text
    separator: str | None  # "" for a file of one column
    sheet: str | None
    file: str | None  # within an archive
    header: bool
    columns: list[str]
    row_columns: list[str] = []  # those that make up the text, if that is the whole row
    features: list[str] = []  # the other columns that models learn from
    left_out: dict[str, str] = {}  # of the whole row, each with the reason
    giveaways: dict[str, str] = {}  # likewise, but named in `text`
    notes: list[str]
    places: Places = Places()


class Cleaned(Counts):
    """Counts the rows that still have text."""

    emptied_rows: int
    emptied: list[int] = []  # their positions among the examples that were cleaned


class Described(BaseModel):
    lengths: dict[int, int]  # words to rows
    languages: dict[str, int]  # English name to rows of a seeded sample, commonest first
    unspaced: bool  # whether a main language puts no space between its words
    words: dict[str, int]  # the commonest, in order
    stopwords: list[str]  # the languages whose stopwords were left out


class Tokenized(BaseModel):
    rows: int
    tokens: int  # with special tokens, after truncation
    length_limit: int | None
    lengths: dict[int, int]  # tokens before truncation, to rows
    unknown_tokens: int
    padded_positions: int  # in the file's order, in batches of `PADDING_BATCH`
    own_code_unused: bool = False  # the model brings code, but Transformers' own stands in
    cross_encoder: bool = False  # the model was trained on pairs of texts
    seconds: float  # without loading the tokenizer
