"""Sizes beyond which a file is taken for a mistake. docs/files.md lists them."""

GIB = 2**30
FILE_BYTES = 16 * GIB  # as stored, as downloaded and as unpacked
# Tables pack to a third or a tenth. A small file that unpacks to far more is stopped early.
UNPACKED_TIMES = 100
UNPACKED_ALWAYS_BYTES = GIB
DOCUMENT_BYTES = 2 * GIB  # a JSON document or a workbook, which is read whole
CELL_CHARACTERS = 10_000_000
LINE_CHARACTERS = 10 * CELL_CHARACTERS
COLUMNS = 20_000


def gib(size: int) -> str:
    return f"{size / GIB:.3g} GiB"
