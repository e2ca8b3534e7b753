"""Parquet files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from transformerbench.data.formats.grid import Grid, Original, as_text, name_for_ids
from transformerbench.data.reading import TableFile
from transformerbench.data.unpacking import check_size
from transformerbench.errors import UserError

BATCH_ROWS = 1024
BUFFER_BYTES = 2**20


class RangeIndex(NamedTuple):
    """Evenly spaced ids, which pandas keeps in the metadata and not in a column."""

    name: str
    ids: range


def read_parquet(table: TableFile) -> Grid:
    try:
        with parquet.ParquetFile(table.path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups), f"{table.name}, unpacked,")
            schema = file.schema_arrow
            columns = _flat(schema.empty_table()).column_names
            index = _range_index(schema, file.metadata.num_rows)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{table.name} cannot be read as Parquet: {error}") from error
    rows = ((number, cells) for number, cells, _ in _rows(table, with_values=False))
    names = [index.name, *schema.names] if index else schema.names
    batches = partial(_kept_batches, table, schema, index)
    return Grid("Parquet", rows, "row", partial(_rows, table, index), columns, names, batches)


def with_pandas_metadata(schema: pa.Schema, **changes: object) -> pa.Schema:
    changed = json.dumps(schema.pandas_metadata | changes)
    return schema.with_metadata(schema.metadata | {b"pandas": changed})


def _range_index(schema: pa.Schema, rows: int) -> RangeIndex | None:
    """`None` also for pandas' default, which only counts the rows from 0."""
    with suppress(KeyError, TypeError, ValueError):  # it has no metadata, or another index
        (index,) = schema.pandas_metadata["index_columns"]
        ids, name = range(index["start"], index["stop"], index["step"]), index["name"]
        if len(ids) == rows and (name is not None or ids != range(rows)):
            return RangeIndex(name_for_ids(schema.names, str(name or "index")), ids)
    return None


def _batches(table: TableFile) -> Iterator[pa.RecordBatch]:
    with parquet.ParquetFile(table.path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
        yield from file.iter_batches(BATCH_ROWS)


def _kept_batches(
    table: TableFile, schema: pa.Schema, index: RangeIndex | None
) -> pa.RecordBatchReader:
    if not (skipped := set(table.reading.skip_rows)):
        return pa.RecordBatchReader.from_batches(schema, _batches(table))
    if index:  # with gaps in it, a range needs a column
        schema = schema.append(pa.field(index.name, pa.int64()))
        described = dict.fromkeys(["name", "field_name"], index.name)
        described |= dict.fromkeys(["pandas_type", "numpy_type"], "int64")
        columns = [*schema.pandas_metadata["columns"], described]
        schema = with_pandas_metadata(schema, index_columns=[index.name], columns=columns)

    def kept() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in _batches(table):
            rows = range(start, start + len(batch))
            start = rows.stop
            ids = [index.ids[rows.start : rows.stop]] if index else []
            whole = pa.record_batch([*batch.columns, *map(pa.array, ids)], schema=schema)
            yield whole.filter([row + 1 not in skipped for row in rows])

    return pa.RecordBatchReader.from_batches(schema, kept())


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    # pandas stores its row numbers under such a name.
    return table.drop_columns([c for c in table.column_names if c.startswith("__index_level_")])


def _values(column: pa.Array) -> Any:
    if pa.types.is_float32(column.type):  # or 0.1 would read as 0.10000000149011612
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _exact_values(column: pa.Array) -> Any:
    """Python's times of day have no nanoseconds."""
    return _values(column.cast(pa.string()) if column.type == pa.time64("ns") else column)


def _rows(
    table: TableFile, index: RangeIndex | None = None, with_values: bool = True
) -> Iterator[Original]:
    number = 0
    try:
        for batch in _batches(table):
            texts = [
                map(as_text, _values(c)) for c in _flat(pa.Table.from_batches([batch])).columns
            ]
            columns = [index.ids[number : number + len(batch)]] if index else []
            columns += map(_exact_values, batch.columns) if with_values else []
            for row, cells in enumerate(zip(*texts, strict=True)):
                number += 1
                yield Original(number, list(cells), {i: c[row] for i, c in enumerate(columns)})
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{table.name} cannot be read after row {number}: {error}") from error
