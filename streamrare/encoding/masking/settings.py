"""Mask the secrets in beliefs and mining parameters, so that they match the stored items."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from streamrare.config.checks import Belief, BeliefStep, StepValue
from streamrare.config.settings import Settings
from streamrare.encoding.canonical_text import to_canonical_text
from streamrare.encoding.masking.masker import Masker

ITEM_PARAMETERS = {
    *("only", "without", "then", "label", "uninformative"),
    *("weights", "item_counts", "available", "parents", "item_bins"),
}


def mask_settings[S: Settings](settings: S) -> S:
    """Return `settings` with the secrets in its beliefs and standing queries masked."""
    if not (settings.beliefs or settings.queries):
        return settings
    masker = Masker(settings.mask_overrides)
    beliefs = tuple(_mask_belief(masker, belief) for belief in settings.beliefs)
    queries = tuple(
        replace(query, parameters=mask_parameters(masker, query.parameters))
        for query in settings.queries
    )
    return replace(settings, beliefs=beliefs, queries=queries)


def mask_parameters(masker: Masker, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return mining `parameters` with the secrets in their item selectors masked."""
    return {
        name: _mask_selectors(masker, value) if name in ITEM_PARAMETERS else value
        for name, value in parameters.items()
    }


def _mask_selectors(masker: Masker, selectors: Any) -> Any:
    """Mask `field=value`, `field!=value` or a bare value, recursing into containers."""
    match selectors:
        case str():
            field, equals, value = selectors.partition("=")
            if not equals:
                return masker.mask_value("", selectors)
            return f"{field}={masker.mask_value(field.removesuffix('!'), value)}"
        case list() | tuple():
            return tuple(_mask_selectors(masker, selector) for selector in selectors)
        case dict():
            return {
                _mask_selectors(masker, k): _mask_selectors(masker, v) for k, v in selectors.items()
            }
    return selectors


def _mask_belief(masker: Masker, belief: Belief) -> Belief:
    def mask_value(field: str, value: StepValue) -> StepValue:
        text = str(to_canonical_text(value))
        masked = masker.mask_value(field, text)
        return value if masked == text else masked

    def mask_step(step: BeliefStep) -> BeliefStep:
        return {
            field: tuple(mask_value(field, value) for value in values)
            if isinstance(values, tuple)
            else mask_value(field, values)
            for field, values in step.items()
        }

    first, then, never = (tuple(map(mask_step, steps)) for steps in belief.sequences)
    return replace(belief, first=first, then=then, never=never or None)
