"""Delivery of the outbox to sinks, with silences, rate limits and retries on wall time."""

from streamrare.delivery.dispatcher import SinkDispatcher
from streamrare.delivery.errors import DeliveryError, FencedError, OutputClosedError
from streamrare.delivery.silences import find_matching_silence
from streamrare.delivery.sink_state import SinkStats
from streamrare.storage.outbox import MemoryOutbox, Outbox, OutboxEntry, SinkProgress
from streamrare.storage.silences import mask_silences

__all__ = [
    "DeliveryError",
    "FencedError",
    "MemoryOutbox",
    "Outbox",
    "OutboxEntry",
    "OutputClosedError",
    "SinkDispatcher",
    "SinkProgress",
    "SinkStats",
    "find_matching_silence",
    "mask_silences",
]
