"""Avro object container files, which embed their schema."""

import bz2
import lzma
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from io import BytesIO
from typing import IO, Any

import cramjam
from fastavro import schemaless_reader

from streamrare.common.records import Event
from streamrare.sources.formats.avro_schema import AvroSchema
from streamrare.sources.formats.envelopes import is_change_event
from streamrare.sources.formats.jsonl import to_event
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, TOO_LONG_REASON, BadRecordError
from streamrare.sources.source import BATCH_BYTES, BATCH_RECORDS

MAX_BLOCK_BYTES = 64 << 20
_DECOMPRESS_LIMIT_BYTES = MAX_BLOCK_BYTES + 1
_TOO_LARGE_REASON = (
    f"the next block decompresses to over {MAX_BLOCK_BYTES >> 20} MiB; write smaller blocks"
)
_MAGIC = b"Obj\x01"
_METADATA_SCHEMA = {"type": "map", "values": "bytes"}
_SYNC_MARKER_BYTES = 16


def _decompress_snappy(data: bytes) -> bytes:
    if cramjam.snappy.decompress_raw_len(data[:-4]) > MAX_BLOCK_BYTES:
        raise BadRecordError(_TOO_LARGE_REASON)
    return bytes(cramjam.snappy.decompress_raw(data[:-4]))  # A checksum follows it.


# fastavro's own block reader would decompress a block of any size.
_CODECS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": lambda data: zlib.decompressobj(-zlib.MAX_WBITS).decompress(
        data, _DECOMPRESS_LIMIT_BYTES
    ),
    b"bzip2": lambda data: bz2.BZ2Decompressor().decompress(data, _DECOMPRESS_LIMIT_BYTES),
    b"xz": lambda data: lzma.LZMADecompressor().decompress(data, _DECOMPRESS_LIMIT_BYTES),
    b"zstandard": lambda data: zstd.ZstdDecompressor().decompress(data, _DECOMPRESS_LIMIT_BYTES),
    b"snappy": _decompress_snappy,
}


class AvroFileReader:
    """A `RowFileReader` for Avro, with limits on the size of blocks and records."""

    fingerprint_bytes = _SYNC_MARKER_BYTES  # It ends every block, so appending preserves it.

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not start with the magic number of a container file")
        metadata: Any = schemaless_reader(file, _METADATA_SCHEMA)
        self._sync_marker = file.read(_SYNC_MARKER_BYTES)
        if len(self._sync_marker) < _SYNC_MARKER_BYTES:
            raise ValueError("its header is truncated")
        self._decompress = _CODECS[metadata.get("avro.codec", b"null")]
        self._schema = AvroSchema(metadata["avro.schema"].decode())
        self.fraction = 0.0

    def iter_batches(self, skip_count: int) -> Iterator[Sequence[Event]]:
        events, batch_bytes = [], 0
        for event, byte_count in self._iter_records(skip_count):
            events.append(event)
            batch_bytes += byte_count
            if len(events) == BATCH_RECORDS or batch_bytes >= BATCH_BYTES:
                self.fraction = self._file.tell() / self._size
                yield events
                events, batch_bytes = [], 0
        self.fraction = 1.0
        if events:
            yield events

    def _iter_records(self, skip_count: int) -> Iterator[tuple[Event, int]]:
        """Yield each event after the first `skip_count`, with its encoded size in bytes."""
        end_row = 0
        for row_count, data in self._iter_blocks():
            first_row, end_row = end_row, end_row + row_count
            if end_row <= skip_count:
                continue
            if len(data := self._decompress(data)) > MAX_BLOCK_BYTES:
                raise BadRecordError(_TOO_LARGE_REASON)
            if row_count > len(data):
                raise ValueError("a block claims more rows than it has bytes")
            block = BytesIO(data)
            for row_index in range(first_row, end_row):
                start = block.tell()
                event = to_event(self._schema.read(block))
                if (byte_count := block.tell() - start) > MAX_RECORD_BYTES:
                    raise BadRecordError(f"row {row_index + 1:,} is {TOO_LONG_REASON}")
                if row_index == 0 and is_change_event(event):
                    raise BadRecordError(
                        "its Debezium change events must be converted to JSON Lines"
                    )
                if row_index >= skip_count:
                    yield event, byte_count

    def _iter_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield each block's row count and compressed bytes."""
        file = self._file
        while file.tell() < self._size:
            counts: list[Any] = [schemaless_reader(file, "long") for _ in range(2)]
            row_count, byte_count = counts
            if byte_count > MAX_BLOCK_BYTES:
                raise BadRecordError(_TOO_LARGE_REASON)
            data = file.read(max(0, byte_count))
            if row_count < 0 or file.read(len(self._sync_marker)) != self._sync_marker:
                raise ValueError("a block does not end with the sync marker")
            yield row_count, data
