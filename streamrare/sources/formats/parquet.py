"""Parquet files, read as columnar batches."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

from pyarrow.parquet import ParquetFile

from streamrare.common.records import Event
from streamrare.encoding.tables.data_frames import to_events
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, TOO_LONG_REASON, BadRecordError
from streamrare.sources.source import BATCH_BYTES

BATCH_ROWS = 16_384
_PANDAS_INDEX = "__index_level_0__"


class ParquetFileReader:
    """A `RowFileReader` for Parquet."""

    fingerprint_bytes = 1 << 16

    def __init__(self, file: IO[bytes]) -> None:
        metadata = ParquetFile(file).metadata
        # Dictionary-encoded reading avoids copying a string that is stored once into every row.
        text_columns = [column.path for column in metadata.schema if _is_text_column(column)]
        self._file = ParquetFile(
            file,
            metadata=metadata,
            read_dictionary=text_columns,
            buffer_size=BATCH_BYTES,
            pre_buffer=False,
        )
        self.fraction = 0.0

    def iter_batches(self, skip_count: int) -> Iterator[Sequence[Event]]:
        metadata, row_count = self._file.metadata, 0
        for index in range(metadata.num_row_groups):
            row_group = metadata.row_group(index)
            if row_count + row_group.num_rows <= skip_count or not row_group.num_rows:
                row_count += row_group.num_rows
                continue
            batch_size = _choose_batch_size(row_group)
            for batch in self._file.iter_batches(batch_size, [index], use_threads=False):
                unread_rows = batch.slice(min(max(0, skip_count - row_count), len(batch)))
                row_count += len(batch)
                self.fraction = row_count / metadata.num_rows
                if len(unread_rows):
                    index_columns = [
                        name for name in unread_rows.column_names if name == _PANDAS_INDEX
                    ]
                    yield to_events(unread_rows.drop_columns(index_columns))


def _is_text_column(column: Any) -> bool:
    is_bytes = column.physical_type == "BYTE_ARRAY" and not column.max_repetition_level
    return is_bytes and column.logical_type.type in ("STRING", "NONE")


def _choose_batch_size(row_group: Any) -> int:
    """Return the rows per batch that fit MAX_RECORD_BYTES, by the group's uncompressed size."""
    value_count = sum(row_group.column(index).num_values for index in range(row_group.num_columns))
    row_bytes = max(row_group.total_byte_size, 8 * value_count, 1) / row_group.num_rows
    if row_bytes > MAX_RECORD_BYTES:
        raise BadRecordError(f"the next rows are each {TOO_LONG_REASON}; remove the large columns")
    return min(BATCH_ROWS, int(MAX_RECORD_BYTES / row_bytes))
