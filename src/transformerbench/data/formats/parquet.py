"""Parquet files."""

from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from transformerbench.data.formats.grid import Grid, Rows, as_text
from transformerbench.data.unpacking import check_size
from transformerbench.errors import UserError

BATCH_ROWS = 1024
BUFFER_BYTES = 2**20


def read_parquet(path: Path, name: str) -> Grid:
    try:
        with parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups), f"{name}, unpacked,")
            columns = _flat(file.schema_arrow.empty_table()).column_names
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name} cannot be read as Parquet: {error}") from error
    return Grid("Parquet", _rows(path, name), "row", columns)


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    # pandas stores its row numbers under such a name.
    return table.drop_columns([c for c in table.column_names if c.startswith("__index_level_")])


def _cells(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_float32(column.type):  # or 0.1 would read as 0.10000000149011612
        column = column.cast(pa.string()).cast(pa.float64())
    return list(map(as_text, column.to_pylist()))


def _rows(path: Path, name: str) -> Rows:
    number = 0
    try:
        with parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(BATCH_ROWS):
                columns = map(_cells, _flat(pa.Table.from_batches([batch])).columns)
                for cells in zip(*columns, strict=True):
                    number += 1
                    yield number, list(cells)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{name} cannot be read after row {number}: {error}") from error
