"""Apply new masking rules to saved habits, which refer to values by unkeyed hashes."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamrare.common.arrays import NONE, IntArray
from streamrare.common.hash_table import KEY, SUBKEY, WEIGHT
from streamrare.common.hashing import compute_hash
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.entities.habit_records import VALUE_SLOTS_START
from streamrare.model.entities.value_habits import COUNT_BITS, COUNT_MASK


def mask_habits(
    records: IntArray,
    texts_by_tag: Mapping[int, str],
    dependencies: Sequence[CandidateDependency],
    dictionary: ItemDictionary,
) -> tuple[IntArray, dict[int, str]] | None:
    """Return `records`, sorted by KEY, and `texts_by_tag` with masks; None if nothing is masked.

    `dictionary` has just been loaded under the new rules. The record of a sensitive entity that
    has left the window is dropped, because its mask cannot be computed from its hash.
    """
    new_hashes = dictionary.remasked_hashes or {}
    new_tags, new_texts = _mask_value_texts(texts_by_tag, dependencies, dictionary)
    if not new_hashes and new_texts == texts_by_tag:
        return None
    records = records[records[:, WEIGHT] != 0]
    records[:, KEY] = _replace_values(records[:, KEY], new_hashes)
    slots = records[:, VALUE_SLOTS_START:]
    slots[:] = _replace_values(slots >> COUNT_BITS, new_tags) << COUNT_BITS | slots & COUNT_MASK

    masked_codes = dictionary.find_codes(np.array(list(new_hashes.values()), np.int64))
    masked_fields = {field for field, _ in dictionary.group_by_field(masked_codes.astype(np.int64))}
    sensitive_fields = set(filter(dictionary.masker.is_sensitive_field, masked_fields))
    sensitive_hashes = [
        compute_hash(str(dependency))
        for dependency in dependencies
        if dependency.determinant[0] in sensitive_fields
    ]
    is_in_window = dictionary.find_codes(records[:, KEY].copy()) != NONE
    records = records[is_in_window | ~np.isin(records[:, SUBKEY], sensitive_hashes)]
    return records[np.argsort(records[:, KEY], kind="stable")], new_texts


def _mask_value_texts(
    texts_by_tag: Mapping[int, str],
    dependencies: Sequence[CandidateDependency],
    dictionary: ItemDictionary,
) -> tuple[dict[int, int], dict[int, str]]:
    """Return each value's new tag by its old tag, and the masked texts by new tag.

    A text is dropped if its field is no longer the dependent of any of `dependencies`.
    """
    new_tags, new_texts = {}, {}
    for field in {dependency.dependent for dependency in dependencies}:
        seed = compute_hash(field)
        for tag, text in texts_by_tag.items():
            if compute_hash(text, seed) >> COUNT_BITS == tag:
                mask = dictionary.mask_value(field, text)
                new_tags[tag] = compute_hash(mask, seed) >> COUNT_BITS
                new_texts[new_tags[tag]] = mask
    return new_tags, new_texts


def _replace_values(values: IntArray, mapping: Mapping[int, int]) -> IntArray:
    """Return `values` with each key of `mapping` replaced by its value."""
    replaced = [mapping.get(value, value) for value in values.ravel().tolist()]
    return np.array(replaced, np.int64).reshape(values.shape)
