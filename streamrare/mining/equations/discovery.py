"""Search for the minimal sets of numeric fields that satisfy a polynomial equation."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from msgspec import Struct

from streamrare.common.errors import ConfigError, LimitError
from streamrare.common.records import Item
from streamrare.config.equations import subtract_sides
from streamrare.encoding.value_parsing import parse_number
from streamrare.mining.equations import eigen
from streamrare.mining.equations.evaluation import NumericColumnReader, evaluate_equation
from streamrare.mining.equations.fitting import EquationFitter, FittedEquation, sample_evenly
from streamrare.model.windowed_stream import WindowedStream

MAX_SAMPLED_EVENTS = 20_000
MAX_FIELD_SETS = 20_000
MAX_FIELDS_FOR_SIZE_FOUR = 16
"""The default `max_size` is 4 up to this many numeric fields, and 3 above it."""


class EquationRecord(Struct, frozen=True):
    """An equation that holds in `count` of the `out_of` events that have all its fields."""

    equation: str
    fields: tuple[str, ...]
    count: int
    out_of: int
    eigenvalue: float

    @property
    def identity(self) -> tuple[Any, ...]:
        """Only the fields, since an estimated coefficient varies with the window."""
        return (self.fields,)

    @property
    def items(self) -> tuple[Item, ...]:
        return ()

    def __str__(self) -> str:
        return f"{self.count:>9,} of {self.out_of:,}  {self.equation}"


def mine_polynomials(
    stream: WindowedStream,
    among: Sequence[str],
    degree: int,
    max_size: int | None,
    max_eigenvalue: float | None,
) -> Iterator[EquationRecord]:
    """Yield each result of `discover_equations`, with its support in the whole window."""
    reader = NumericColumnReader(stream)
    equations = discover_equations(stream, reader, among, degree, max_size, max_eigenvalue)
    for equation, tolerance in equations:
        columns = reader.read_columns(stream.window.get_seqs(), equation.fields)
        result = evaluate_equation(equation, tolerance, columns)
        inliers = {name: column[result.is_satisfied] for name, column in columns.items()}
        eigenvalue = float(f"{eigen.compute_eigenvalue(subtract_sides(equation), inliers):.3g}")
        count, out_of = int(result.is_satisfied.sum()), int(result.is_applicable.sum())
        yield EquationRecord(equation.text, tuple(equation.fields), count, out_of, eigenvalue)


def discover_equations(
    stream: WindowedStream,
    reader: NumericColumnReader,
    among: Sequence[str],
    degree: int,
    max_size: int | None = None,
    max_eigenvalue: float | None = None,
) -> list[FittedEquation]:
    """Return the equations over minimal subsets of `among` (if empty, of all numeric fields).

    They hold to within rounding on a sample of the window; `max_eigenvalue` adds approximate
    ones. Raises ConfigError if `max_size` exceeds 6, and LimitError beyond MAX_FIELD_SETS.
    """
    seqs = sample_evenly(stream.window.get_seqs(), MAX_SAMPLED_EVENTS)
    columns = reader.read_columns(seqs, sorted(set(among)) or _find_numeric_fields(stream))
    fitter = EquationFitter(columns, degree)
    names = list(fitter.columns)
    max_size = max_size or (4 if len(names) <= MAX_FIELDS_FOR_SIZE_FOUR else 3)
    if max_size > 6:
        raise ConfigError(f"max_size: a polynomial spans at most 6 fields, not {max_size}")
    sizes = range(2, max_size + 1)
    if (set_count := sum(comb(len(names), size) for size in sizes)) > MAX_FIELD_SETS:
        raise LimitError(
            f"{len(names)} numeric fields make {set_count:,} sets, and at most {MAX_FIELD_SETS:,}"
            " are searched; name the fields with among, or lower max_size"
        )
    equations: dict[frozenset[str], FittedEquation] = {}
    # Exact equations go first, so that an approximate one over fewer fields cannot prune them.
    for bound in dict.fromkeys((None, max_eigenvalue)):
        for fields in (subset for size in sizes for subset in combinations(names, size)):
            is_minimal = not any(subset <= {*fields} for subset in equations)
            if is_minimal and (fitted := fitter.fit_equation(fields, bound)):
                if bound is None:
                    fitted = fitter.add_missing_terms(fitted, max_size)
                equations.setdefault(frozenset(fitted.equation.fields), fitted)
    return list(equations.values())


def _find_numeric_fields(stream: WindowedStream) -> list[str]:
    """Probe 100 values per field. Roles are ignored: a quantity may be a category or a clock."""
    dictionary = stream.dictionary
    names = []
    for name, codes in stream.iter_values_by_field():
        sample = codes[np.argsort(dictionary.hashes[codes])[:100]].tolist()
        text_count = np.isnan([parse_number(dictionary.texts[code]) for code in sample]).sum()
        if len(sample) > 1 and text_count <= max(len(sample) / 10, 1 if len(sample) > 2 else 0):
            names.append(name)
    return sorted(names)
