"""The fields that a known dependency connects, between which a rule would be redundant."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.model.dependencies.candidates import CandidateDependency


class RelatedFields(NamedTuple):
    """A symmetric relation between fields, in a form that kernels can read."""

    field_of: CodeArray
    """[code]: its field id."""
    matrix_indices: CodeArray
    """[field id]: its index in `is_related`, or NONE, which selects the all-False last row."""
    is_related: BoolArray
    """[matrix index, matrix index]."""


def build_related_fields(
    dictionary: ItemDictionary, dependencies: tuple[CandidateDependency | None, ...]
) -> RelatedFields:
    """Relate the fields that are one or two single-field `dependencies` apart."""
    fields, is_related = _build_relation_matrix(dependencies)
    return RelatedFields(dictionary.field_ids, dictionary.get_column_indices(fields), is_related)


@lru_cache(16)
def _build_relation_matrix(
    dependencies: tuple[CandidateDependency | None, ...],
) -> tuple[tuple[str, ...], BoolArray]:
    neighbourhoods: dict[str, set[str]] = defaultdict(set)
    for dependency in dependencies:
        if dependency and len(dependency.determinant) == 1:
            for field in dependency.fields:
                neighbourhoods[field].update(dependency.fields)
    fields = tuple(sorted(neighbourhoods))
    is_related = np.zeros((len(fields) + 1, len(fields) + 1), bool)
    for neighbourhood in neighbourhoods.values():
        indices = [fields.index(field) for field in neighbourhood]
        is_related[np.ix_(indices, indices)] = True
    np.fill_diagonal(is_related, False)
    return fields, is_related
