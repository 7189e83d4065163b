"""Methods that reuse the monitor's own algorithms: the border, rare rules and dependencies."""

import logging
from collections.abc import Iterator
from typing import Any

from streamrare.common.arrays import NONE
from streamrare.common.errors import ConfigError
from streamrare.common.records import Dependency, Pattern, Rule
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.model.dependencies.tracker import MAX_DETERMINANT_SIZE, discover_dependencies
from streamrare.model.itemsets.border import MAX_ITEMSETS_WITH_ABSENT, Border
from streamrare.model.rules.search import MAX_RULE_SIZE, build_rule_thresholds, find_rare_rules
from streamrare.model.windowed_stream import WindowedStream

log = logging.getLogger("streamrare")

DECODE_BATCH_SIZE = 10_000


def mine_border(
    stream: WindowedStream, max_size: int | None, min_count: int, include_absent: bool, limit: int
) -> Iterator[Pattern]:
    """Return the minimal rare itemsets of the window, from a newly built `Border`.

    A `Border` reads the window itself. For a recoded or filtered `TransactionSet`, use
    `generators.mine_minimal_rare`, which yields its results in another order.
    """
    border = Border(stream, max_size)
    border.restructure(min_count)
    return read_border(stream, border, include_absent, limit)


def read_border(
    stream: WindowedStream,
    border: Border,
    include_absent: bool,
    limit: int = MAX_ITEMSETS_WITH_ABSENT,
) -> Iterator[Pattern]:
    """Yield the rare items, then the larger minimal rare itemsets of `border`.

    `include_absent` adds those with a count of 0. Raises LimitError if that exceeds `limit`.
    """
    window = stream.window
    decode_item = stream.dictionary.decode_item
    itemsets = border.collect_minimal_rare(include_absent, limit)
    for code in stream.rank_items(1, border.min_frequent_count).tolist():
        yield Pattern((decode_item(code),), int(window.counts[code]))
    items = {
        slot: decode_item(code)
        for slot, code in enumerate(border.slot_items.tolist())
        if code != NONE
    }
    for start in range(0, len(itemsets), DECODE_BATCH_SIZE):
        for count, *slots in itemsets[start : start + DECODE_BATCH_SIZE].tolist():
            yield Pattern(tuple(sorted(items[slot] for slot in slots if slot != NONE)), count)


def mine_rare_rules(
    stream: WindowedStream, min_count: int, max_size: int, limit: int, **thresholds: Any
) -> list[Rule]:
    """Return the rare rules by ascending p-value. `thresholds` are fields of `Settings`."""
    if max_size > MAX_RULE_SIZE:
        raise ConfigError(f"max_size: a rule has at most {MAX_RULE_SIZE} items, not {max_size}")
    rules = find_rare_rules(
        stream,
        build_rule_thresholds(parse_config(Settings, thresholds), max_size),
        min_count,
        limit,
    )
    return sorted(rules, key=lambda rule: (rule.p_value, rule.antecedent, rule.consequent))


def mine_dependencies(
    stream: WindowedStream, min_strength: float, max_size: int
) -> list[Dependency]:
    """Return the functional dependencies with a mu+ of at least `min_strength`."""
    # Only a warning: a monitor's config file may set a larger max_size for its itemsets.
    if max_size > MAX_DETERMINANT_SIZE:
        log.warning("max_size: determinants have at most two fields, not %d", max_size)
    return discover_dependencies(stream, min_strength, max_size)
