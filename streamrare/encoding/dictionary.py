"""The model's bidirectional map between items (`field=value`) and integer codes."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray, grow_array, pad_array
from streamrare.common.hashing import compute_hash, compute_hashes
from streamrare.common.records import Item
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Settings
from streamrare.encoding.code_index import build_code_index, insert_hashes, look_up_codes
from streamrare.encoding.encoded_batch import (
    UNKNOWN_CODE,
    EncodedBatch,
    EncodedRows,
    ItemTable,
    renumber_codes,
)
from streamrare.encoding.masking.batches import BatchMasker
from streamrare.encoding.masking.dropped_fields import DroppedFields

log = logging.getLogger("streamrare")

MAX_CACHED_COLUMN_INDICES = 256


class DictionaryField(NamedTuple):
    name: str
    id: int
    name_hash: int


class ItemDictionary(Stateful):
    """Assigns dense, reusable codes, so that arrays indexed by code scale with the window.

    Results must not depend on which code an item has: order by `hashes`, the hash of the field name
    and the text. A secret is encoded as its mask.
    """

    texts: list[str]
    field_ids: CodeArray
    """By code: the id of its field, or NONE while the code is free."""
    hashes: IntArray
    saw_baskets: bool
    extra_state_types: ClassVar = {"fields": list[str | None], "masking": dict[str, Any]}

    def __init__(self, settings: Settings) -> None:
        self.dropped_fields = DroppedFields(settings)
        self._batch_masker = BatchMasker(settings)
        self.masker = self._batch_masker.masker
        self.fields: dict[str, DictionaryField] = {}
        self.field_by_id: list[DictionaryField | None] = []
        self.texts = []
        self.saw_baskets = False
        self.field_ids = np.zeros(0, np.int32)
        self.hashes = np.zeros(0, np.int64)
        self.field_hashes = np.zeros(0, np.int64)
        """By field id: the hash of its name."""
        self.field_cardinalities = np.zeros(0, np.int64)
        """By field id: its number of codes."""
        self.remasked_hashes: dict[int, int] | None = None
        """Old item hash to new, if `load_state` applied new masking rules."""
        self._free_codes: CodeArray = np.zeros(0, np.int32)
        self._free_field_ids: list[int] = []
        self._new_codes: list[CodeArray] = []
        self._column_index_cache: dict[tuple[str, ...], CodeArray] = {}
        self._index = build_code_index(self.hashes, 0)
        self._used_slot_count = 0

    def __len__(self) -> int:
        return len(self.texts) - len(self._free_codes)

    def dump_state(self) -> dict[str, Any]:
        names = [None if field is None else field.name for field in self.field_by_id]
        return {**super().dump_state(), "fields": names, "masking": self.masker.dump_rules()}

    def load_state(self, saved: dict[str, Any]) -> None:
        super().load_state(saved)
        names = saved["fields"]
        self.fields, self.field_by_id = {}, [None] * len(names)
        for field_id, name in enumerate(names):
            if name is not None:
                self._free_field_ids = [field_id]
                self._add_field(name)
        self._free_field_ids = [field_id for field_id, name in enumerate(names) if name is None]
        self.hashes[self.field_ids == NONE] = NONE
        self._free_codes = np.flatnonzero(self.field_ids[: len(self.texts)] == NONE).astype(
            np.int32
        )
        self.field_cardinalities = np.bincount(
            self.field_ids + 1, minlength=len(self.field_hashes) + 1
        )[1:]
        self._build_index(0)
        if not self.masker.verify_rules(saved["masking"]):
            self._mask_stored_values()

    def ensure_field(self, name: str) -> DictionaryField:
        """Return the field `name`, adding it if it is new. Secrets in `name` are masked."""
        if name not in self.fields:
            name = self.masker.mask_field_name(name)
        return self.fields[name] if name in self.fields else self._add_field(name)

    def list_fields_with_cardinality(self, min_cardinality: int) -> list[str]:
        """Return the names of the fields that have at least `min_cardinality` codes."""
        field_ids = (self.field_cardinalities >= min_cardinality).nonzero()[0]
        return list(map(self.get_field_name_by_id, field_ids.tolist()))

    def mask_value(self, field: str, text: str) -> str:
        """Return the value `text` of `field` as it is stored and displayed."""
        return self.masker.mask_value(field, text)

    def encode(self, events: EncodedBatch) -> EncodedRows:
        """Translate `events` to this dictionary's codes, adding new items.

        Cells of dropped fields become NONE.
        """
        self.saw_baskets |= events.are_baskets
        starts, _, is_retraction = events.rows
        cells = events.cells
        codes = np.empty(len(cells), np.int32)
        if look_up_codes(self._index, events.items.hashes, cells, codes):
            unknown_cells = np.flatnonzero(codes == UNKNOWN_CODE)
            new_items, indices = renumber_codes(cells[unknown_cells], len(events.items.hashes))
            codes[unknown_cells] = self._encode_items(events.items.select_items(new_items))[indices]
        return EncodedRows(starts - starts[0], codes, is_retraction)

    def encode_values(self, field: str, texts: Sequence[str]) -> CodeArray:
        """Return the codes of the values `texts` of `field`, adding those that are new."""
        field_ids = np.zeros(len(texts), np.int32)
        hashes = compute_hashes(texts, compute_hash(field))
        return self._encode_items(ItemTable([field], field_ids, list(texts), hashes))

    def get_column_indices(self, names: tuple[str, ...]) -> CodeArray:
        """Return, by field id, the field's index in `names` or NONE. Adds missing fields."""
        if names not in self._column_index_cache:
            field_ids = [self.ensure_field(name).id for name in names]
            if len(self._column_index_cache) > MAX_CACHED_COLUMN_INDICES:
                self._column_index_cache.clear()
            indices = np.full(len(self.field_by_id), NONE, np.int32)
            indices[field_ids] = np.arange(len(field_ids))
            self._column_index_cache[names] = indices
        return self._column_index_cache[names]

    def get_field_name(self, code: int) -> str:
        """Return the name of the field of the item `code`."""
        return self.get_field_name_by_id(int(self.field_ids[code]))

    def get_field_name_by_id(self, field_id: int) -> str:
        """Return the name of the field `field_id`, which must not be released."""
        field = self.field_by_id[field_id]
        assert field is not None
        return field.name

    def decode_item(self, code: int) -> Item:
        """Return the field name and text of `code`."""
        return Item(self.get_field_name(code), self.texts[code])

    def decode_items(self, codes: Iterable[int]) -> tuple[Item, ...]:
        """Return the items of `codes`, sorted by field name and text."""
        return tuple(sorted(map(self.decode_item, codes)))

    def count_codes(self, codes: CodeArray) -> dict[int, int]:
        """Return the count of each distinct code, in descending order; ties are ordered by hash."""
        distinct, counts = np.unique(codes, return_counts=True)
        order = np.lexsort((self.hashes[distinct], -counts))
        return dict(zip(distinct[order].tolist(), counts[order].tolist(), strict=True))

    def group_by_field(self, codes: IntArray) -> Iterator[tuple[str, IntArray]]:
        """Yield each field's name with its `codes`, preserving their order."""
        if len(codes):
            field_ids = self.field_ids[codes]
            # numpy sorts 16-bit keys by radix, in linear time.
            order = np.argsort(
                field_ids.astype(np.min_scalar_type(len(self.field_by_id))), kind="stable"
            )
            codes, field_ids = codes[order], field_ids[order]
            bounds = [0, *((field_ids[1:] != field_ids[:-1]).nonzero()[0] + 1).tolist(), len(codes)]
            for start, end in pairwise(bounds):
                yield self.get_field_name_by_id(field_ids.item(start)), codes[start:end]

    def find_code(self, item: Item) -> int:
        """Return the code of `item`, or NONE. It is not added."""
        item_hash = compute_hash(self.mask_value(item.field, item.value), compute_hash(item.field))
        return int(self.find_codes(np.array([item_hash]))[0])

    def find_codes(self, hashes: IntArray) -> CodeArray:
        """Return the code of each of the item `hashes`, or NONE."""
        codes = np.empty(len(hashes), np.int32)
        look_up_codes(self._index, hashes, np.arange(len(hashes), dtype=np.int32), codes)
        return np.maximum(codes, np.int32(NONE))

    def take_new_codes(self) -> IntArray:
        """Return the codes assigned since the previous call."""
        new_codes, self._new_codes = self._new_codes, []
        return np.concatenate(new_codes, dtype=np.int64) if new_codes else np.zeros(0, np.int64)

    def release_codes(self, codes: IntArray) -> None:
        """Remove the items of the distinct `codes`, and make the codes reusable."""
        texts = self.texts
        for code in codes.tolist():
            texts[code] = ""
        self.field_cardinalities -= np.bincount(
            self.field_ids[codes], minlength=len(self.field_cardinalities)
        )
        self.field_ids[codes] = self.hashes[codes] = NONE
        self._free_codes = np.append(self._free_codes, codes.astype(np.int32))

    def release_fields(self, keep: Collection[str]) -> None:
        """Remove the fields that have no codes, except those in `keep`."""
        for field in list(self.fields.values()):
            if not self.field_cardinalities[field.id] and field.name not in keep:
                del self.fields[field.name]
                self.field_by_id[field.id] = None
                self._free_field_ids.append(field.id)
                self._column_index_cache.clear()

    def _encode_items(self, items: ItemTable) -> CodeArray:
        """Mask and insert `items`, and return their codes; NONE for those of dropped fields."""
        if not (dropped_names := self.dropped_fields.find_matching_names(items.field_names)):
            return self._insert_items(self._batch_masker.mask_items(items))
        for name in sorted(dropped_names):
            self.ensure_field(name)  # Record that the field has occurred.
        retained = np.flatnonzero(~items.flag_field_items(self.dropped_fields)[:-1])
        codes = np.full(len(items.hashes), NONE, np.int32)
        codes[retained] = self._encode_items(items.select_items(retained))
        return codes

    def _insert_items(self, items: ItemTable) -> CodeArray:
        item_count = len(items.hashes)
        self._reserve_codes(item_count)
        codes = np.empty(item_count, np.int32)
        positions = np.empty(item_count, np.int64)
        new_count = insert_hashes(self._index, items.hashes, self._free_codes, codes, positions)
        positions = positions[:new_count]
        new_codes, self._free_codes = self._free_codes[:new_count], self._free_codes[new_count:]
        id_map = np.array([self.ensure_field(name).id for name in items.field_names], np.int32)
        self.field_ids[new_codes] = field_ids = id_map[items.field_ids[positions]]
        self.field_cardinalities += np.bincount(field_ids, minlength=len(self.field_cardinalities))
        texts, item_texts = self.texts, items.texts
        for code, position in zip(new_codes.tolist(), positions.tolist(), strict=True):
            texts[code] = item_texts[position]
        self._used_slot_count += new_count
        self._new_codes.append(new_codes)
        return codes

    def _reserve_codes(self, extra_count: int) -> None:
        """Ensure free codes and index slots for `extra_count` more items."""
        if (missing_count := extra_count - len(self._free_codes)) > 0:
            size = len(self.texts) + missing_count
            self._free_codes = np.append(
                self._free_codes, np.arange(len(self.texts), size, dtype=np.int32)
            )
            self.texts += [""] * missing_count
            self.field_ids = grow_array(self.field_ids, size, NONE)
            self.hashes = grow_array(self.hashes, size, NONE)
            self._index = self._index._replace(hashes=self.hashes)
        if 3 * (self._used_slot_count + extra_count) > 2 * len(self._index.slots):
            self._build_index(extra_count)

    def _build_index(self, extra_count: int) -> None:
        self._index = build_code_index(self.hashes, len(self) + extra_count)
        self._used_slot_count = len(self)

    def _add_field(self, name: str) -> DictionaryField:
        field_id = self._free_field_ids.pop() if self._free_field_ids else len(self.field_by_id)
        field = self.fields[name] = DictionaryField(name, field_id, compute_hash(name))
        self.field_by_id[field_id : field_id + 1] = [field]
        self._column_index_cache.clear()
        self.field_hashes = grow_array(self.field_hashes, field_id + 1)
        self.field_cardinalities = pad_array(self.field_cardinalities, len(self.field_hashes))
        self.field_hashes[field_id] = field.name_hash
        return field

    def _mask_stored_values(self) -> None:
        """Apply the current masking rules in place. Each value keeps its code and its counts."""
        self.remasked_hashes = {}
        for name, codes in self.group_by_field(np.flatnonzero(self.field_ids != NONE)):
            masks = self.masker.mask_values(name, [self.texts[code] for code in codes.tolist()])
            hashes = compute_hashes(list(masks.values()), compute_hash(name))
            # A value that was masked and later unmasked has two codes, which need two hashes.
            hashes[self.find_codes(hashes) != NONE] ^= 1
            for (index, mask), item_hash in zip(masks.items(), hashes.tolist(), strict=True):
                code = codes[index]
                self.remasked_hashes[int(self.hashes[code])] = item_hash
                self.texts[code], self.hashes[code] = mask, item_hash
            if masks:
                log.warning("%s is now masked, also in the saved model", name)
        self._build_index(0)
