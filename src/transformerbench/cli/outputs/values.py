"""Spelling a value for a format that lacks its type, so that nothing of it is lost."""

import base64
import json
import math
from datetime import date, time
from decimal import Decimal, InvalidOperation

from transformerbench.data.formats.grid import JsonNumber

MOST_DIGITS = 76  # of Parquet's widest decimal
quoted = json.JSONEncoder(ensure_ascii=False).encode


def spelt(value: object) -> str:
    match value:
        case str():
            return value if value.isascii() else value.encode(errors="backslashreplace").decode()
        case None:
            return ""
        case float():
            return repr(value) if math.isfinite(value) else json.dumps(value)
        case bool() | list() | tuple() | dict():
            return spelt(as_json(value))
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return f"base64:{base64.b64encode(value).decode()}"
        case _:
            return str(value)


def as_json(value: object) -> str:
    """Unlike `json.dumps`, it keeps every digit of a decimal, and writes no NaN."""
    match value:
        case JsonNumber():
            return value
        case str() | bool():
            return quoted(value)
        case None:
            return "null"
        case float() if not math.isfinite(value):
            return "null" if math.isnan(value) else quoted(spelt(value))
        case int() | float() | Decimal():
            return spelt(value)
        case dict():
            return "{" + ", ".join([f"{quoted(k)}: {as_json(v)}" for k, v in value.items()]) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(as_json, value)) + "]"
        case _:
            return quoted(spelt(value))


def exact_number(typed: object) -> object:
    """A JSON number in the plainest type that holds all of it. Any other value stays as it is."""
    if not isinstance(typed, JsonNumber):
        return typed
    if len(typed) <= MOST_DIGITS and typed.lstrip("-").isdecimal():
        return int(typed)
    if repr(near := float(typed)) == typed:
        return near
    try:
        exact = Decimal(typed)
    except InvalidOperation:  # its exponent has some twenty digits
        return str(typed)
    # Programs write a float either as briefly as they can, or with 17 digits.
    return near if exact in (Decimal(repr(near)), Decimal(f"{near:.17g}")) else exact
