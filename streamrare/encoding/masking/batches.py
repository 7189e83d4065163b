"""Mask the item table of an encoded batch."""

from typing import Any

import numpy as np

from streamrare.common.hashing import compute_hash
from streamrare.config.settings import Settings
from streamrare.encoding.encoded_batch import EncodedBatch, ItemTable
from streamrare.encoding.masking.masker import Masker
from streamrare.encoding.masking.prefilter import find_secret_candidates
from streamrare.encoding.masking.secret_names import find_secret_kind
from streamrare.encoding.size_limits import estimate_bytes

MAX_CACHE_ENTRIES = 1 << 16
MAX_CACHED_TEXT_BYTES = 256


class BatchMasker:
    """Applies a `Masker` to batches, with a prefilter and a cache of results."""

    def __init__(self, settings: Settings) -> None:
        self.masker = Masker(settings.mask_overrides)
        self._mask_cache: dict[int, tuple[str, int]] = {}
        """By item hash: the text and the hash of the masked item."""
        self.recent_fields: list[str] = []
        """The fields of the latest batch, and earlier fields whose names denote secrets."""

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cache, whose keys are unkeyed hashes from which a PIN could be enumerated."""
        return vars(self) | {"_mask_cache": {}}

    def mask_batch(self, events: EncodedBatch) -> EncodedBatch:
        """Return `events` with masked items, and update `recent_fields`."""
        if field_names := events.items.field_names:
            secret_fields = filter(find_secret_kind, self.recent_fields[:1000])
            self.recent_fields = list({*field_names, *secret_fields})
        items = self.mask_items(events.items)
        if items is events.items:
            return events
        return EncodedBatch(events.rows, items, events.are_baskets)

    def mask_items(self, items: ItemTable) -> ItemTable:
        """Return `items` masked, with the same codes. It is copied only if it may have a secret."""
        masker = self.masker
        names = list(map(masker.mask_field_name, items.field_names))
        sensitive_fields = [
            name
            for name, masked_name in zip(items.field_names, names, strict=True)
            if name != masked_name or masker.is_sensitive_field(name)
        ]
        candidates = find_secret_candidates(items.texts)
        if sensitive_fields:
            candidates.update(np.flatnonzero(items.flag_field_items(sensitive_fields)).tolist())
        if not (codes := sorted(candidates)):
            return items
        texts, hashes = items.texts.copy(), items.hashes.copy()
        field_ids, old_hashes = items.field_ids[codes].tolist(), hashes[codes].tolist()
        masked_items = [
            self._mask_cache.get(old_hash)
            or self._mask_item(names[field_id], texts[code], old_hash)
            for code, field_id, old_hash in zip(codes, field_ids, old_hashes, strict=True)
        ]
        for code, (text, _) in zip(codes, masked_items, strict=True):
            texts[code] = text
        hashes[codes] = [new_hash for _, new_hash in masked_items]
        return ItemTable(names, items.field_ids, texts, hashes)

    def _mask_item(self, field: str, text: str, item_hash: int) -> tuple[str, int]:
        """Return the masked text and its item hash, and cache them under `item_hash`."""
        if len(self._mask_cache) >= MAX_CACHE_ENTRIES:
            self._mask_cache.clear()
        masked_text = self.masker.mask_value(field, text)
        masked_item = masked_text, compute_hash(masked_text, compute_hash(field))
        if estimate_bytes(masked_text) <= MAX_CACHED_TEXT_BYTES:
            self._mask_cache[item_hash] = masked_item
        return masked_item
