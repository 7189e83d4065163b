"""Encode a table from dictionary-encoded columns, looping in Python only over distinct values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.hashing import compute_hash, compute_hashes
from streamrare.common.records import Event
from streamrare.encoding.encoded_batch import (
    EncodedBatch,
    ItemTable,
    build_rows_from_cells,
    build_rows_from_matrix,
    renumber_codes,
)
from streamrare.encoding.masking.pairs import (
    find_pairs,
    find_secret_names,
    is_name_path,
    is_secret_array_pair,
    qualify_name,
    tag_value,
)


class DictionaryColumn(NamedTuple):
    """A dictionary-encoded column of scalars."""

    codes: NDArray[Any]
    """By cell: the index of its value in `texts`, or NONE."""
    texts: Sequence[str | None]
    """None for a value that counts as absent, as NaN does."""
    rows: IntArray | None = None
    """By cell: its row index. None if each row has exactly one cell."""


type LeafColumns = list[tuple[str, DictionaryColumn]]
"""The scalar columns within one column, each with its dotted path below it, such as `.user.id`."""


class DenseEncodedBatch(EncodedBatch):
    """A batch in which each row has exactly one cell per column."""

    def __init__(self, columns: Mapping[str, DictionaryColumn]) -> None:
        tagged = tag_pairs(list(columns), [[("", column)] for column in columns.values()])
        tagged_columns = {name: leaves[0][1] for name, leaves in zip(columns, tagged, strict=True)}
        cells, items = _build_item_table(tagged_columns)
        super().__init__(build_rows_from_matrix(np.stack(cells, axis=1)), items, False)

    def __iter__(self) -> Iterator[Event]:
        """Yield flat dicts, which are the fastest to score one by one."""
        names, texts = self.items.field_names, [*self.items.texts, None]
        for row in self.rows.codes.reshape(-1, len(names)):
            yield dict(zip(names, map(texts.__getitem__, row.tolist()), strict=True))


def encode_table(columns: Mapping[str, DictionaryColumn], row_count: int) -> EncodedBatch:
    """Encode `columns` of `row_count` rows. A column may have several cells in a row."""
    if all(column.rows is None for column in columns.values()):
        return DenseEncodedBatch(columns)
    cells, items = _build_item_table(columns)
    all_rows = np.arange(row_count)
    row_indices = np.concat(
        [all_rows if column.rows is None else column.rows for column in columns.values()]
    )
    codes = np.concat(cells)
    present = np.flatnonzero(codes != NONE)
    rows = build_rows_from_cells(row_indices[present], codes[present], np.zeros(row_count, bool))
    return EncodedBatch(rows, items, False)


def tag_pairs(keys: Sequence[str], members: list[LeafColumns]) -> list[LeafColumns]:
    """Return the `members` of a column of records, with the secret values of its pairs tagged."""
    tagged = list(members)
    for name_index, value_index, suffix in find_pairs(keys):
        for name_path, (codes, texts, rows) in members[name_index]:
            if rows is not None or not is_name_path(name_path):
                continue
            if not (secret_names := find_secret_names(texts)):
                continue
            is_secret = np.array([*(text in secret_names for text in texts), False])
            names = DictionaryColumn(np.where(is_secret[codes], codes, NONE), texts)
            tagged[value_index] = [
                (path, _tag_cells(column, names, suffix + path))
                for path, column in tagged[value_index]
            ]
    return tagged


def tag_array_pairs(
    elements: DictionaryColumn, lengths: IntArray, are_elements: bool
) -> DictionaryColumn:
    """Return the `elements` of arrays of `lengths`, with the secret values of pairs tagged.

    `are_elements` is true if the arrays are themselves elements of arrays.
    """
    second_cells = np.cumsum(lengths)[lengths == 2] - 1
    if not len(second_cells) or not (secret_names := find_secret_names(elements.texts)):
        return elements
    codes, texts = elements.codes, [*elements.texts, None]
    is_secret = np.array([text in secret_names for text in texts])
    name_codes = np.full(len(codes), NONE)
    for cell in second_cells[is_secret[codes[second_cells - 1]]].tolist():
        if is_secret_array_pair(texts[codes[cell - 1]], texts[codes[cell]], are_elements):
            name_codes[cell] = codes[cell - 1]
    return _tag_cells(elements, DictionaryColumn(name_codes, texts), "")


def _tag_cells(values: DictionaryColumn, names: DictionaryColumn, suffix: str) -> DictionaryColumn:
    """Return `values`, with each cell tagged by the name in its row, if that has one."""
    name_codes = names.codes if values.rows is None else names.codes[values.rows]
    cells = np.flatnonzero((name_codes != NONE) & (values.codes != NONE))
    pairs = np.column_stack([name_codes[cells], values.codes[cells]])
    distinct_pairs, pair_indices = np.unique(pairs, axis=0, return_inverse=True)
    texts = list(values.texts)
    for name_code, value_code in distinct_pairs.tolist():
        name = qualify_name(names.texts[name_code] or "", suffix)
        text = texts[value_code]
        texts.append(text and tag_value([name], text))
    codes = values.codes.astype(np.int32)
    codes[cells] = len(values.texts) + pair_indices
    # An untagged secret must not remain among the texts, which are stored with the batch.
    used_codes, codes = renumber_codes(codes, len(texts))
    return DictionaryColumn(codes, [texts[code] for code in used_codes.tolist()], values.rows)


def _build_item_table(columns: Mapping[str, DictionaryColumn]) -> tuple[list[CodeArray], ItemTable]:
    """Return the cells of each column as codes of one shared item table, and that table."""
    texts: list[str] = []
    cells, hashes = [], []
    for name, column in columns.items():
        indices, present = _drop_null_texts(column.texts)
        codes = np.where(indices == NONE, NONE, indices + len(texts)).astype(np.int32)
        cells.append(codes[column.codes])
        texts += present
        hashes.append(compute_hashes(present, compute_hash(name)))
    field_ids = np.repeat(np.arange(len(columns), dtype=np.int32), list(map(len, hashes)))
    return cells, ItemTable(list(columns), field_ids, texts, np.concat(hashes))


def _drop_null_texts(texts: Sequence[Any]) -> tuple[IntArray, Sequence[str]]:
    """Return each text's new index, plus a last NONE for index NONE, and the non-null texts."""
    if None not in texts:
        return np.append(np.arange(len(texts)), NONE), texts
    is_present = np.array([*(text is not None for text in texts), False])
    indices = np.where(is_present, np.cumsum(is_present) - 1, NONE)
    return indices, [text for text in texts if text is not None]


def format_datetimes(times: NDArray[np.datetime64], are_utc: bool) -> list[str]:
    """Format `times` like `isoformat`, with 0, 6 or 9 fractional digits as needed."""
    in_seconds, in_micros = times == times.astype("M8[s]"), times == times.astype("M8[us]")
    texts = np.empty(len(times), object)
    texts[in_seconds] = np.datetime_as_string(times[in_seconds], "s")
    texts[in_micros & ~in_seconds] = np.datetime_as_string(times[in_micros & ~in_seconds], "us")
    texts[~in_micros] = np.datetime_as_string(times[~in_micros], "ns")
    return list((texts + "+00:00" if are_utc else texts).tolist())
