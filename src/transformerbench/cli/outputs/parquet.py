"""Parquet files."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from transformerbench.cli.outputs.column_types import ColumnType
from transformerbench.cli.outputs.labelled import LabelledTable
from transformerbench.cli.outputs.values import spelt
from transformerbench.data.formats.parquet import with_pandas_metadata

ADDED_TYPES = {
    str: pa.string(),
    float: pa.float64(),
    bool: pa.bool_(),
    list[str]: pa.list_(pa.string()),
    list[float]: pa.list_(pa.float32()),
}
Groups = Iterator[tuple[list[Any], list[list[Any]]]]  # the input's columns, and each row's results


def write_parquet(file: IO[bytes], labelled: LabelledTable) -> None:
    batches = labelled.table.grid.batches
    schema, groups = _copied(batches(), labelled) if batches else _converted(labelled)
    for name, kind in labelled.added.items():
        schema = schema.append(pa.field(name, ADDED_TYPES[kind]))
    with ParquetWriter(file, schema) as writer:
        for columns, added in groups:
            writer.write(pa.table([*columns, *map(list, zip(*added, strict=True))], schema=schema))


def _copied(reader: pa.RecordBatchReader, labelled: LabelledTable) -> tuple[pa.Schema, Groups]:
    """A Parquet file's columns never pass through Python's types."""
    groups = (
        (batch.columns, [added for _, added in islice(labelled.results, len(batch))])
        for batch in reader
        if len(batch)
    )
    return _renamed(reader.schema, labelled.renamed), groups


def _renamed(schema: pa.Schema, names: dict[str, str]) -> pa.Schema:
    def new(name: Any) -> Any:
        return names.get(name, name) if isinstance(name, str) else name

    schema = pa.schema([field.with_name(new(field.name)) for field in schema], schema.metadata)
    if not (pandas := schema.pandas_metadata):
        return schema
    # pandas would fail to turn `predicted` into a name like the others, such as a number.
    levels = pandas.get("column_indexes", [])
    are_text = [level.get("pandas_type") for level in levels] in ([], ["unicode"])
    if are_text and not names:
        return schema
    return with_pandas_metadata(
        schema,
        column_indexes=levels if are_text else [],
        index_columns=list(map(new, pandas["index_columns"])),
        columns=[
            column | {key: new(column.get(key)) for key in ("name", "field_name")}
            for column in pandas["columns"]
        ],
    )


def _converted(labelled: LabelledTable) -> tuple[pa.Schema, Groups]:
    table = labelled.table
    types = [ColumnType() for _ in table.original_names]
    if table.grid.separator is not None:  # every value is text
        for column in types:
            column.add("")
    else:  # the last row can change a column's type
        for row in table.originals():
            for position, value in row.values.items():
                types[position].add(value)
    groups = (
        (
            [[column.fit(row.values.get(i)) for row, _ in rows] for i, column in enumerate(types)],
            [added for _, added in rows],
        )
        for rows in labelled.chunks
    )
    names = map(spelt, labelled.distinct_names())
    return pa.schema(zip(names, (column.arrow for column in types), strict=False)), groups
