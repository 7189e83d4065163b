"""The interface between a run and its observers: metrics, the dashboard and the progress bar.

A run calls its observers in its own thread after each step. They may use the view only during
that call, and change nothing in the run except its silences and their own stored values.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from streamrare.alerting.summary import Summary
from streamrare.common.records import Alert, Batch, Reject
from streamrare.config.run import RunConfig
from streamrare.config.silences import Silence
from streamrare.delivery import SinkStats
from streamrare.sources import Source
from streamrare.stream_monitor import StreamMonitor


class StepResult(NamedTuple):
    """The outcome of one committed batch. An idle or blocked run reports empty steps."""

    batch: Batch = Batch(())
    """Has no events on a cluster's driver, which reads none."""
    alerts: Sequence[Alert] = ()
    """The alerts that go to the sinks."""
    silenced_alerts: Sequence[Alert] = ()
    rejects: Sequence[Reject] = ()
    duration_seconds: float = 0.0
    """The time from receiving the batch to committing it."""
    is_last: bool = False
    """Marks the empty step that ends a successful run, while its store is still open."""


class SourceStatus(Protocol):
    """The progress and health of a run's input. `Source` documents each member."""

    @property
    def ready(self) -> bool: ...
    @property
    def lag(self) -> int | None: ...
    @property
    def fraction(self) -> float | None: ...
    @property
    def problems(self) -> Mapping[str, int]: ...
    @property
    def active_problems(self) -> Collection[str]: ...


class ValueStore(Protocol):
    """Small values that outlive a restart. A run without a state directory discards them."""

    def put_values(self, values: Mapping[str, object], /) -> None:
        """Store each of `values` under its key."""

    def get_values[T](self, prefix: str, value_type: type[T], /) -> list[T]:
        """Return the stored values whose keys start with `prefix`, decoded as `value_type`."""


class RunView(ValueStore, Protocol):
    """What every run provides. A cluster's driver reports totals over its workers."""

    @property
    def config(self) -> RunConfig:
        """The config in force, including reloaded settings."""

    @property
    def source(self) -> SourceStatus: ...

    @property
    def source_location(self) -> str | None:
        """The location of the source, or None while the history is being learned."""

    @property
    def event_count(self) -> int:
        """The number of events processed since the state was created."""

    @property
    def silenced_count(self) -> int:
        """The number of alerts silenced since the state was created."""

    @property
    def latest_rejects(self) -> Sequence[str]:
        """Descriptions of the last few rejected records, oldest first."""

    @property
    def silences(self) -> Sequence[Silence]:
        """The config's silences followed by `stored_silences`, including expired ones."""

    @property
    def stored_silences(self) -> Sequence[Silence]:
        """The silences that were added at run time."""

    def save_silences(self, silences: Sequence[Silence]) -> None:
        """Replace `stored_silences` with the unexpired ones of `silences`, and persist them."""

    def build_summary(self) -> Summary: ...

    def get_sink_stats(self) -> dict[str, SinkStats]:
        """Return the statistics of each sink, by label."""

    def get_max_watermark(self) -> float | None:
        """Return the highest watermark of the run's models, or None if there is none yet."""

    def get_oldest_event_time(self) -> float | None:
        """Return the time of the oldest event in any window, or None if it is unknown."""


class LocalRunView(RunView, Protocol):
    """A run whose source and monitor are in this process: any run but a cluster's driver."""

    @property
    def source(self) -> Source: ...

    @property
    def monitor(self) -> StreamMonitor:
        """The current monitor. A config reload may replace it."""

    @property
    def is_outbox_full(self) -> bool:
        """Whether backpressure from the sinks stops the run from reading."""

    @property
    def is_mostly_rejected(self) -> bool:
        """Whether most of the latest records were rejected."""


type StepObserver[Run = LocalRunView] = Callable[[Run, StepResult], None]
