"""Conversion of mining results to pandas data frames with the columns of mlxtend."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict

from streamrare.common.records import Item
from streamrare.encoding.encoded_batch import BASKET_FIELD
from streamrare.mining.search.itemset_batch import ItemsetBatch, decode_item_rows
from streamrare.mining.search.measures import compute_rule_measure
from streamrare.mining.search.records import get_record_type
from streamrare.mining.stages import encodings
from streamrare.model.windowed_stream import WindowedStream

MLXTEND_COLUMN_NAMES = {
    "items": "itemsets",
    "antecedent": "antecedents",
    "consequent": "consequents",
}
MLXTEND_MEASURES = {
    **{name: name for name in ("confidence", "lift", "leverage", "conviction")},
    "zhangs_metric": "zhang",
    **{name: name for name in ("jaccard", "certainty", "kulczynski")},
}
SIDE_COLUMNS = ["antecedents", "consequents"]
ITEMSET_COLUMNS = ["support", "itemsets"]
RULE_COLUMNS = [
    *SIDE_COLUMNS,
    "antecedent support",
    "consequent support",
    "support",
    *MLXTEND_MEASURES,
]


def to_data_frame(results: Iterable[Any], stream: WindowedStream, group: str | None) -> Any:
    """Return `results` as a data frame, with a `group` column unless that is None.

    An itemset or rule side is a frozenset of strings: `country=NO`, or `milk` for a basket item. An
    empty frame has the columns of both itemsets and rules.
    """
    import pandas as pd  # type: ignore[import-untyped]

    result_list = list(results)
    is_columnar = bool(result_list) and isinstance(result_list[0], ItemsetBatch)
    parts = (
        map(_batch_to_columns, result_list)
        if is_columnar
        else [list(map(_record_to_row, result_list))]
    )
    if not len(frame := concat_frames(list(map(pd.DataFrame, parts)))):
        return frame
    if group is not None:
        frame["group"] = group
    frame = frame.rename(columns=MLXTEND_COLUMN_NAMES)
    event_count = frame.get("out_of", stream.window.size)
    if "itemsets" in frame:
        return _move_columns_first(
            frame.assign(support=frame["count"] / event_count), ITEMSET_COLUMNS
        )
    if "antecedents" not in frame:
        return frame
    if "if_count" not in frame:
        frame["if_count"] = np.rint(frame["count"] / frame["confidence"]).astype(int)
        transactions = encodings.encode_items(stream)
        count_by_item = dict(zip(transactions.items, transactions.counts.tolist(), strict=True))
        frame["then_count"] = [count_by_item[rule.consequent[0]] for rule in result_list]
    counts = frame["count"], frame["if_count"], frame["then_count"]
    names = ("support", "antecedent support", "consequent support")
    columns = {name: count / event_count for name, count in zip(names, counts, strict=True)}
    columns |= {
        name: compute_rule_measure(measure, *counts, event_count)
        for name, measure in MLXTEND_MEASURES.items()
    }
    return _move_columns_first(frame.assign(**columns), RULE_COLUMNS)


def concat_frames(frames: Sequence[Any]) -> Any:
    """Concatenate `frames`. If all are empty, return an empty frame with the standard columns."""
    import pandas as pd

    nonempty = [frame for frame in frames if len(frame)]
    return pd.concat(nonempty, ignore_index=True) if nonempty else _create_empty_frame()


def _create_empty_frame() -> Any:
    import pandas as pd

    return pd.DataFrame(columns=list(dict.fromkeys([*ITEMSET_COLUMNS, *RULE_COLUMNS, "count"])))


def _move_columns_first(frame: Any, columns: list[str]) -> Any:
    return frame[list(dict.fromkeys([*columns, *frame.columns]))]


def _batch_to_columns(batch: ItemsetBatch) -> dict[str, Any]:
    """Return by column what `_record_to_row` gives for the records, without creating them."""
    columns = {
        name: batch[name] for name in get_record_type(tuple(batch.columns)).__struct_fields__
    }
    for name, column in columns.items():
        if column.ndim > 1:
            is_used = batch.flag_used_items(name)
            texts = np.empty(len(batch.transactions.items), object)
            texts[is_used] = list(map(_to_cell_value, batch.transactions.item_array[is_used]))
            columns[name] = np.fromiter(
                map(frozenset, decode_item_rows(column, texts)), object, len(batch)
            )
    return columns


def _record_to_row(record: Any) -> dict[str, Any]:
    return {name: _to_cell_value(value) for name, value in asdict(record).items()}


def _to_cell_value(value: Any) -> Any:
    if isinstance(value, Item):
        return value.value if value.field == BASKET_FIELD else str(value)
    if isinstance(value, tuple) and all(isinstance(element, Item) for element in value):
        return frozenset(map(_to_cell_value, value))
    return value
