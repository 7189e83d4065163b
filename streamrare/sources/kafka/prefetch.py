"""Fetch, parse and encode Kafka records in a child process, one batch ahead.

That costs about as much CPU as the model's update, and a thread would contend for the interpreter
lock. The child joins no consumer group.
"""

import gc
import time
from collections.abc import Callable

from streamrare.sources.child_process import ChildProcess, PipeChannel
from streamrare.sources.formats.parser import Parser
from streamrare.sources.kafka.batch_fetcher import (
    EMPTY_BATCH,
    BatchFetcher,
    FetchResult,
    stop_on_unexpected_errors,
)
from streamrare.sources.kafka.fetcher import STALL_TIMEOUT_SECONDS, ConsumerError
from streamrare.sources.kafka.metadata import KafkaClientFactory
from streamrare.sources.kafka.queues import FetchLimits
from streamrare.sources.source import IDLE_SECONDS


class PrefetchingBatchFetcher:
    """A `BatchFetcher` in a child process."""

    def __init__(
        self,
        client_factory: KafkaClientFactory,
        create_parser: Callable[[], Parser],
        last_result: FetchResult,
    ) -> None:
        self._last_result = last_result
        self._requested_at: float | None = None
        self._child = ChildProcess(
            _run_fetch_process,
            KafkaClientFactory(client_factory.location, client_factory.settings),
            create_parser,
            last_result,
        )

    def close(self) -> None:
        self._child.close()

    def fetch_batch(self, limits: FetchLimits) -> FetchResult:
        """Return the prefetched batch, or an empty one if it is not ready.

        `limits` apply to the following batch, so they must never decrease.
        """
        requested_at = self._requested_at or self._request_batch(limits)
        if not self._child.has_message(2 * IDLE_SECONDS):
            if time.monotonic() - requested_at > 2 * STALL_TIMEOUT_SECONDS:
                raise ConsumerError("the fetching process does not respond")
            return self._last_result._replace(batch=EMPTY_BATCH)
        result: FetchResult = self._child.receive()
        self._request_batch(limits)
        self._last_result = result
        return result

    def _request_batch(self, limits: FetchLimits) -> float:
        self._child.send(limits)
        self._requested_at = time.monotonic()
        return self._requested_at


def _run_fetch_process(
    parent: PipeChannel,
    client_factory: KafkaClientFactory,
    create_parser: Callable[[], Parser],
    last_result: FetchResult,
) -> None:
    """Respond to each `FetchLimits` from `parent` with a `FetchResult` of encoded events."""
    from streamrare.encoding.batch_encoder import BatchEncoder  # It imports numpy.
    from streamrare.sources.batching import encode_batch

    gc.set_threshold(50_000)  # Records contain no reference cycles; the client creates a few.
    try:
        with stop_on_unexpected_errors(client_factory.location):
            fetcher = BatchFetcher(client_factory, create_parser, last_result)
            encoder = BatchEncoder()
            while True:
                result = fetcher.fetch_batch(parent.receive())
                parent.send(result._replace(batch=encode_batch(result.batch, encoder)))
    except ConsumerError as error:
        parent.send(error)
