"""Fetch Kafka records and parse them into batches."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from streamrare.common.errors import InputError, StreamrareError
from streamrare.common.records import Batch
from streamrare.config.kafka import KafkaLocation
from streamrare.sources.child_process import ChildProcessFailedError
from streamrare.sources.formats.parser import Parser, SchemaPendingError
from streamrare.sources.kafka.fetcher import ConsumerError, KafkaFetcher
from streamrare.sources.kafka.merge_state import MergeState
from streamrare.sources.kafka.metadata import KafkaClientFactory
from streamrare.sources.kafka.parsing import parse_records
from streamrare.sources.kafka.queues import FetchLimits, KafkaRecord, Offsets

EMPTY_BATCH = Batch((), (), ())


class FetchResult(NamedTuple):
    """A batch, and the state needed to resume after it."""

    batch: Batch
    offsets: Offsets
    parser_state: Any

    merge_state: MergeState
    blocked_reason: str | None = None
    """Why records cannot currently be parsed, if they cannot."""


class BatchFetcher:
    """Reads batches after `last_result`. After any exception, close it and create another."""

    def __init__(
        self,
        client_factory: KafkaClientFactory,
        create_parser: Callable[[], Parser],
        last_result: FetchResult,
    ) -> None:
        self._last_result = last_result
        self._parser = create_parser()
        self._parser.state = last_result.parser_state
        self._fetcher = KafkaFetcher(
            client_factory, self._parser.options, last_result.offsets, last_result.merge_state
        )
        self._unparsed: list[KafkaRecord] = []

    def close(self) -> None:
        self._fetcher.close()

    def fetch_batch(self, limits: FetchLimits) -> FetchResult:
        """Return the next batch in `limits`. Offsets stay before records that wait for a schema."""
        try:
            self._unparsed = self._unparsed or self._fetcher.fetch_records(limits)
            batch = parse_records(self._parser, self._unparsed)
        except SchemaPendingError as error:
            return self._last_result._replace(batch=EMPTY_BATCH, blocked_reason=error.reason)
        self._unparsed = []
        fetcher = self._fetcher
        self._last_result = FetchResult(
            batch, fetcher.offsets, self._parser.state, fetcher.merge_state
        )
        return self._last_result


@contextmanager
def stop_on_unexpected_errors(location: KafkaLocation) -> Iterator[None]:
    """Raise InputError for any exception that neither a new consumer nor a reject can resolve."""
    try:
        yield
    except StreamrareError, ConsumerError, ChildProcessFailedError:
        raise
    except (
        Exception
    ) as error:  # Its message may quote a record, unless it is an OS or import error.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        detail = f" ({error})" if isinstance(error, ImportError | OSError) else ""
        raise InputError(
            f"{location}: reading failed with {type(error).__name__}{detail} in {frame.name}"
            f" ({Path(frame.filename).name} line {frame.lineno}); no record was skipped"
        ) from None
