"""Item selectors: `country=NO`, the whole field `country`, `*=unknown`, or a basket's `milk`."""

import logging
from difflib import get_close_matches

from msgspec.structs import replace

from streamrare.common.arrays import NONE
from streamrare.common.records import Item
from streamrare.config.parameters import MiningParameters
from streamrare.encoding.encoded_batch import BASKET_FIELD
from streamrare.encoding.masking.settings import mask_parameters
from streamrare.model.windowed_stream import WindowedStream

log = logging.getLogger("streamrare")

SELECTOR_PARAMETERS = (
    *("only", "without", "then", "within", "ordered", "peaks", "item_counts", "available"),
    *("weights", "basket_field", "item_field", "quantity_field"),
)


def list_selectors(item: Item) -> list[str]:
    """Return every selector that matches `item`, the most specific first."""
    basket_selectors = [item.value] if item.field == BASKET_FIELD else []
    return [str(item), *basket_selectors, f"*={item.value}", item.field]


def parse_negation(selector: str) -> tuple[str, bool]:
    """Return `selector` without its negation (`a!=b` as `a=b`), and whether it had one."""
    field, _, value = selector.partition("=")
    return (f"{field[:-1]}={value}", True) if field.endswith("!") else (selector, False)


def mask_selectors(parameters: MiningParameters, stream: WindowedStream) -> MiningParameters:
    """Return `parameters` masked like `stream`, so a selector may use a raw or a masked value."""
    return replace(parameters, **mask_parameters(stream.dictionary.masker, parameters.to_dict()))


def warn_about_unknown_selectors(parameters: MiningParameters, *streams: WindowedStream) -> None:
    """Log each selector that matches nothing in `streams`, so that a typo is not silent."""
    if not (streams and parameters.to_dict().keys() & SELECTOR_PARAMETERS):
        return
    selectors_by_parameter = {
        key: value
        for key, value in mask_selectors(parameters, streams[0]).to_dict().items()
        if key in SELECTOR_PARAMETERS
    }
    fields = sorted({field for stream in streams for field, _ in stream.iter_values_by_field()})

    def has_item(field: str, value: str) -> bool:
        return any(stream.dictionary.find_code(Item(field, value)) != NONE for stream in streams)

    for key, selectors in selectors_by_parameter.items():
        for selector in [selectors] if isinstance(selectors, str) else selectors:
            field, is_item, value = parse_negation(selector)[0].partition("=")
            if field == "*" or has_item(BASKET_FIELD, selector):
                continue
            if field not in fields:
                suggestion = "".join(
                    f"; did you mean {match!r}?" for match in get_close_matches(field, fields, 1)
                )
                log.warning("%s: no event has %r%s", key, selector, suggestion)
            # Other parameters may name a value that the method generates, such as a label.
            elif key == "then" and is_item and not has_item(field, value):
                log.warning("%s: no event has %r", key, selector)
