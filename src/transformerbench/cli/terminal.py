"""What the commands share: the options for reading a file, and printing facts and tables."""

import argparse
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from transformerbench.errors import UserError, printable

SINGLE = {
    "label": ("C", "the column of classes"),
    "group": ("C", "the column whose rows stay in one fold"),
    "header": ("ROW", "the header's number, or true to take the first row"),
    "encoding": ("NAME", "such as cp1251"),
    "separator": ("CHARACTER", "one character, tab or none"),
    "quote": ("CHARACTER", "\", ' or none"),
    "sheet": ("NAME", "a workbook's sheet, or the key of a JSON document's list"),
    "file": ("NAME", "a file within an archive"),
    "sha256": ("DIGEST", "what the file must hash to"),
}

WIDTH = 100
TITLE_WIDTH = 11


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        action="append",
        metavar="C",
        help="the text's column, by name or by position from 1; repeat it for several",
    )
    for key, (value, meaning) in SINGLE.items():
        parser.add_argument(f"--{key}", metavar=value, help=meaning)
    parser.add_argument(
        "--no-header", dest="header", action="store_const", const=False, help="the file has none"
    )
    parser.add_argument(
        "--skip-rows",
        type=re.compile(r"[^\s,\[\]]+").findall,
        metavar="2,9",
        help="rows to leave out",
    )


def given_keys(given: argparse.Namespace) -> dict[str, Any]:
    """The dataset's entry that the arguments spell out."""
    keys = {key: getattr(given, key) for key in ("path", "text", *SINGLE, "skip_rows")}
    return {key: value for key, value in keys.items() if value is not None}


def refuse_without_file(keys: dict[str, Any]) -> None:
    if keys and "path" not in keys:
        option = next(iter(keys)).replace("_", "-")
        raise UserError(f"--{option} says how a file is read. Name the file too.")


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    def choice(flag: str, choices: list[str], help: str, default: str | None = None) -> None:
        parser.add_argument(flag, type=str.lower, choices=choices, default=default, help=help)

    parser.add_argument("model", metavar="MODEL", help="a hub id, or a folder with a config.json")
    parser.add_argument("--gpu", required=True, metavar="G", help="such as t4 or 'A100 80GB'")
    parser.add_argument("--batch-size", required=True, type=_up_to(2**16), metavar="B", help="rows")
    parser.add_argument("--length", required=True, type=_up_to(2**21), metavar="L", help="tokens")
    choice(
        "--dtype",
        ["fp32", "tf32", "fp16", "bf16"],
        "fp16 and bf16 mean mixed precision with an optimizer, and half-precision weights "
        "without one (default: fp32)",
        "fp32",
    )
    choice("--attention", ["sdpa", "fused", "eager"], "fused is sdpa (default: sdpa)", "sdpa")
    heads = ["classification", "masked-lm", "causal-lm"]
    choice("--head", heads, "(default: classification)", heads[0])
    choice("--optimizer", ["adamw", "sgd", "none"], "none is forward and backward (default: adamw)")
    for flag, words in {
        "--inference": "a forward pass without gradients",
        "--gradient-checkpointing": "recompute each layer in the backward pass",
        "--trust-remote-code": "run the Python code that the model brings",
        "--json": "print one JSON object",
    }.items():
        parser.add_argument(flag, action="store_true", help=words)


def _up_to(most: int) -> Callable[[str], int]:
    def count(typed: str) -> int:
        if not (typed.isdecimal() and 0 < int(typed) <= most):
            raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number from 1 to {most:,}")
        return int(typed)

    return count


def show_fact(title: str, text: str) -> None:
    lines = textwrap.wrap(
        _one_line(text), WIDTH - TITLE_WIDTH, break_on_hyphens=False, break_long_words=False
    )
    print(title.ljust(TITLE_WIDTH) + ("\n" + " " * TITLE_WIDTH).join(lines))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is text, which is cut to fit. The others are set to the right."""
    if not rows:
        return
    lines = [[_one_line(cell) for cell in row] for row in [header, *rows]]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    first = min(first, WIDTH - sum(widths) - 2 * len(widths))
    print()
    for name, *cells in lines:
        name = name.ljust(first) if len(name) <= first else f"{name[: first - 1]}…"
        print("  ".join([name, *map(str.rjust, cells, widths)]).rstrip())


def _one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n")
