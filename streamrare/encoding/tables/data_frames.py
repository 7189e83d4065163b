"""Convert the inputs of the Python API (iterables, pandas, polars and Arrow) to events."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamrare.common.arrays import NONE
from streamrare.common.errors import InputError
from streamrare.common.records import Event, Retraction
from streamrare.encoding.canonical_text import (
    NestedValueError,
    to_canonical_text,
    to_canonical_texts,
    to_json_value,
)
from streamrare.encoding.encoded_batch import EncodedBatch, renumber_codes
from streamrare.encoding.tables.columns import DictionaryColumn, format_datetimes
from streamrare.encoding.tables.nested import ListColumn, NamedColumns, StructColumn, read_table

# In other object columns pandas would conflate True with 1, or fail on a list.
_HOMOGENEOUS_DTYPES = ("string", "bytes", "integer", "floating", "boolean", "decimal", "empty")


def to_events(data: Any) -> Sequence[Event]:
    """Return a data frame, Arrow table or iterable as a sequence of events, or raise InputError.

    Tables are recognized by their attributes, so that their libraries need not be imported.
    """
    if isinstance(data, list):
        return data
    if hasattr(data, "notna") and hasattr(data, "columns"):
        table = StructColumn(len(data.columns), data.items())
        return read_table(table, len(data), _convert_pandas_column) or _read_pandas_rows(data)
    if hasattr(data, "to_dicts"):
        table = StructColumn(data.width, _iter_polars_columns(data))
        return read_table(table, len(data), _convert_polars_column) or data.to_dicts()
    if hasattr(data, "column_names"):
        table = StructColumn(data.num_columns, _iter_arrow_columns(data))
        return read_table(table, len(data), _convert_arrow_column) or _read_arrow_rows(data)
    if hasattr(data, "to_pylist"):
        return list(data.to_pylist())
    if isinstance(data, Mapping | Retraction | str | bytes) or not isinstance(data, Iterable):
        raise InputError(f"expected a list of events or a data frame, not {type(data).__name__}")
    return data if isinstance(data, EncodedBatch) else list(data)


def _convert_pandas_column(series: Any) -> DictionaryColumn:
    from pandas.api.types import infer_dtype  # type: ignore[import-untyped, unused-ignore]

    arrow_type = getattr(series.dtype, "pyarrow_dtype", None)
    stored = series.cat.categories if series.dtype.name == "category" else series
    if getattr(arrow_type, "num_fields", 0) or (
        stored.dtype == object and infer_dtype(stored) not in _HOMOGENEOUS_DTYPES
    ):
        raise NestedValueError
    codes, distinct = series.factorize()
    if series.dtype.kind == "M" and arrow_type is None and str(distinct.tz) in ("None", "UTC"):
        times = distinct.tz_localize(None).to_numpy()
        return DictionaryColumn(codes, format_datetimes(times, distinct.tz is not None))
    values = distinct.tolist()
    if stored.dtype == object:
        return DictionaryColumn(codes, list(map(to_canonical_text, values)))
    return DictionaryColumn(codes, to_canonical_texts(values))


def _read_pandas_rows(frame: Any) -> list[Event]:
    # Column by column, so that integers are not converted to floats.
    cells = (column.astype(object).where(column.notna(), None) for _, column in frame.items())
    names = list(frame.columns)
    rows = zip(*(column.tolist() for column in cells), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _iter_polars_columns(frame: Any) -> NamedColumns:
    return zip(frame.columns, frame, strict=True)


def _iter_polars_struct_fields(series: Any) -> NamedColumns:
    yield from _iter_polars_columns(series.struct.unnest())


def _convert_polars_column(series: Any) -> DictionaryColumn | ListColumn | StructColumn:
    import polars as pl

    if series.dtype == pl.Struct:
        members = _iter_polars_struct_fields(series)
        return StructColumn(len(series.dtype.fields), members, series.is_not_null())
    if series.dtype == pl.List:
        lengths = series.list.len().fill_null(0)
        return ListColumn(lengths.to_numpy(), series.filter(lengths > 0).explode())
    if series.dtype.is_nested() or series.dtype.is_object():
        raise NestedValueError
    if series.null_count() == len(series):
        return DictionaryColumn(np.full(len(series), NONE), [])
    distinct = series.drop_nulls().unique(maintain_order=True)
    codes = series.replace_strict(distinct, np.arange(len(distinct)), default=NONE).to_numpy()
    if (zone := getattr(series.dtype, "time_zone", "")) in (None, "UTC"):
        times = distinct.to_numpy().astype("M8[us]")  # The resolution of `datetime`.
        return DictionaryColumn(codes, format_datetimes(times, zone is not None))
    return DictionaryColumn(codes, to_canonical_texts(distinct.to_list()))


def _iter_arrow_columns(table: Any) -> NamedColumns:
    import pyarrow as pa

    yield from zip(table.column_names, pa.table(table).columns, strict=True)


def _iter_arrow_struct_fields(chunks: Any) -> NamedColumns:
    yield from zip(chunks.type.names, chunks.flatten(), strict=True)


def _convert_arrow_column(chunks: Any) -> DictionaryColumn | ListColumn | StructColumn:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(chunks.type, pa.StructType):
        return StructColumn(
            chunks.type.num_fields, _iter_arrow_struct_fields(chunks), chunks.is_valid()
        )
    if type(chunks.type) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        return ListColumn(
            pc.list_value_length(chunks).fill_null(0).to_numpy(), pc.list_flatten(chunks)
        )
    if chunks.type.num_fields:
        raise NestedValueError
    try:
        array = chunks.dictionary_encode().combine_chunks()
    except pa.ArrowException:  # Not every type can be hashed.
        raise NestedValueError from None
    # The dictionary may cover a whole file, so keep only the entries that these rows use.
    indices = array.indices.cast(pa.int32()).fill_null(NONE).to_numpy()
    used_indices, codes = renumber_codes(indices, len(array.dictionary))
    distinct = array.dictionary.take(used_indices)
    if distinct.null_count or distinct.type.num_fields:
        raise NestedValueError
    if pa.types.is_timestamp(distinct.type) and distinct.type.tz in (None, "UTC"):
        return DictionaryColumn(
            codes, format_datetimes(distinct.to_numpy(), distinct.type.tz is not None)
        )
    return DictionaryColumn(codes, to_canonical_texts(distinct.to_pylist()))


def _read_arrow_rows(table: Any) -> list[Event]:
    return list(map(to_json_value, table.to_pylist(maps_as_pydicts="lossy")))
