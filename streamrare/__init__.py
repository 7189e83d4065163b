"""Learns what always holds in a stream of events, and explains the exceptions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamrare.common.errors import ConfigError, InputError, LimitError, StreamrareError
from streamrare.common.records import Alert, Dependency, Item, Pattern, Retraction, Rule

if TYPE_CHECKING:
    from streamrare.api import mine
    from streamrare.mining.risk.scorecard import RiskScore
    from streamrare.monitor import Monitor
    from streamrare.profiling import profile
    from streamrare.river_estimator import RareDetector

__all__ = [
    "Alert",
    "ConfigError",
    "Dependency",
    "InputError",
    "Item",
    "LimitError",
    "Monitor",
    "Pattern",
    "RareDetector",
    "Retraction",
    "RiskScore",
    "Rule",
    "StreamrareError",
    "mine",
    "profile",
]

# These import numba or river, so they are loaded on first use.
_MODULES = {
    "Monitor": "monitor",
    "RareDetector": "river_estimator",
    "mine": "api",
    "profile": "profiling",
}
_MODULES["RiskScore"] = "mining.risk.scorecard"


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
