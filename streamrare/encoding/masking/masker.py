"""Mask one value. The result depends only on its field, its text, the rules and the key."""

import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from streamrare.common.errors import InputError
from streamrare.encoding.masking.embedded_pairs import replace_embedded_pairs
from streamrare.encoding.masking.key import get_current_key
from streamrare.encoding.masking.pairs import PAIR_TAG, split_tag
from streamrare.encoding.masking.prefilter import find_secret_candidates, may_contain_secret
from streamrare.encoding.masking.secret_names import CARD_LABEL, find_secret_kind
from streamrare.encoding.masking.secret_patterns import (
    MASK_MARKER,
    extract_card_digits,
    is_card_number,
    replace_secrets,
)

MASKING_RULES_VERSION = 4
"""Increment it when the rules mask more, so that stored state is masked again on loading."""
BIN_DIGITS = 6
CONFIGURED_LABEL = "set in the config"
MASK_PATTERN = re.compile(
    rf"(?:\d{{{BIN_DIGITS}}}|(?P<words>\d{{1,9}})w)?{re.escape(MASK_MARKER)}[0-9a-f]{{16}}"
)


class Masker:
    """Gives distinct texts distinct masks, and is idempotent.

    `mask_overrides` maps a field to True if all its values are masked, or to False if none is.
    """

    def __init__(self, mask_overrides: Mapping[str, bool]) -> None:
        self.mask_overrides = mask_overrides
        self.key = get_current_key()
        self.labels_by_field: dict[str, set[str]] = {}
        """By field: the kinds of secret that have been masked in it."""
        self.key_check: str | None = None
        """Identifies the key, once a mask has been made or a model with masks has been loaded."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.dump_rules(), "labels": self.labels_by_field}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Raise an error if the unpickled model would not recognize its masked values."""
        if state.get("rules") != MASKING_RULES_VERSION:
            raise InputError("the pickle is from another version of streamrare; train a new model")
        self.mask_overrides, self.labels_by_field = state["masks"], state["labels"]
        self.key, self.key_check = get_current_key(), None
        self.verify_rules(state)

    def dump_rules(self) -> dict[str, Any]:
        """Return what a saved model needs for `verify_rules`. It does not contain the key."""
        return {"rules": MASKING_RULES_VERSION, "masks": self.mask_overrides, "key": self.key_check}

    def verify_rules(self, saved: Mapping[str, Any]) -> bool:
        """Return whether the model that `saved` describes was masked under the current rules.

        Raises ConfigError if it contains masks that were made with another key.
        """
        if saved_check := saved.get("key"):
            self.key.verify(saved_check)
            self.key_check = self.key.check_value
        is_same_version = saved.get("rules") == MASKING_RULES_VERSION
        return is_same_version and saved.get("masks") == self.mask_overrides

    def mask_value(self, field: str, text: str) -> str:
        """Return the value `text` of `field`, with each secret in it replaced by its mask."""
        override = self._get_override(field)
        kind = find_secret_kind(field)
        if text.startswith(PAIR_TAG):  # It is the value of a name/value pair.
            pair_name, text = split_tag(text)
            if pair_name and not (kind and kind.matches_value(text)):
                kind = find_secret_kind(pair_name)
        if (
            override is False
            or not (override or kind or may_contain_secret(text))
            or MASK_PATTERN.fullmatch(text)
        ):
            return text

        def mask_secret(secret: str, label: str) -> str:
            self.labels_by_field.setdefault(field, set()).add(label)
            return self._build_mask(secret, label)

        if override:
            return mask_secret(text, CONFIGURED_LABEL)
        if kind and kind.matches_value(text):
            return mask_secret(text, kind.label)
        masked = replace_secrets(replace_embedded_pairs(text, mask_secret), mask_secret)
        # Masking a part can make the text match `kind`. Mask it whole then, to stay idempotent.
        if kind and kind.matches_value(masked) and not MASK_PATTERN.fullmatch(masked):
            return mask_secret(text, kind.label)
        return masked

    def mask_values(self, field: str, texts: Sequence[str]) -> dict[int, str]:
        """Return, by index, the masked form of each of `texts` that contains a secret."""
        indices = (
            range(len(texts))
            if self.is_sensitive_field(field)
            else sorted(find_secret_candidates(texts))
        )
        masked = ((index, self.mask_value(field, texts[index])) for index in indices)
        return {index: text for index, text in masked if text != texts[index]}

    def is_sensitive_field(self, field: str) -> bool:
        """Return whether the name of `field`, or an override, marks its values as secrets."""
        override = self._get_override(field)
        return find_secret_kind(field) is not None if override is None else override

    def mask_field_name(self, name: str) -> str:
        """Return `name` with its secrets masked: a record's keys can be card numbers too."""
        return replace_secrets(name, self._build_mask) if may_contain_secret(name) else name

    def hash_text(self, text: str) -> str:
        """Return the keyed hash of `text`, as 16 hexadecimal digits."""
        self.key_check = self.key.check_value
        return blake2b(text.encode(), key=self.key.secret, digest_size=8).hexdigest()

    def _get_override(self, field: str) -> bool | None:
        """Return the override of `field` or of its nearest ancestor that has one."""
        while self.mask_overrides and field and field not in self.mask_overrides:
            field = field.rpartition(".")[0]
        return self.mask_overrides.get(field)

    def _build_mask(self, secret: str, label: str) -> str:
        keyed_hash = self.hash_text(secret)
        if label == CARD_LABEL or (label == CONFIGURED_LABEL and is_card_number(secret)):
            return f"{extract_card_digits(secret)[:BIN_DIGITS]}{MASK_MARKER}{keyed_hash}"
        # Free text keeps its number of words, and so its field keeps its role.
        word_count = count_words(secret) if label == CONFIGURED_LABEL else 1
        return (
            f"{word_count}w{MASK_MARKER}{keyed_hash}"
            if word_count > 1
            else MASK_MARKER + keyed_hash
        )


def count_words(text: str) -> int:
    """Return the word count of `text`, or of its plaintext if it is a mask."""
    mask = MASK_PATTERN.fullmatch(text)
    return int(mask["words"] or 1) if mask else text.count(" ") + 1
