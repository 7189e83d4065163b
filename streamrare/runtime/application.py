"""A whole run: opens its components, drives the loop, and handles stop and reload requests."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib import import_module
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from streamrare.alerting.summary import Summary
from streamrare.common.errors import ConfigError, InputError
from streamrare.config.run import RELOADABLE_SETTINGS, RunConfig
from streamrare.delivery import SinkStats
from streamrare.observer import RunView, StepObserver, StepResult
from streamrare.runtime.delivery_stage import DeliveryStage, build_dispatcher
from streamrare.runtime.loop import ProcessingLoop
from streamrare.runtime.signals import ControlFlags
from streamrare.sources import Source, open_configured_source
from streamrare.storage.factory import open_store
from streamrare.storage.store import StateStore

log = logging.getLogger(__name__)

STOPPING_MESSAGE = "stopping; a second signal ends the run at once"


class RunResult(NamedTuple):
    """The outcome of a run."""

    summary: Summary
    """The totals since the state was created."""
    resumed_at: int
    """The number of events that earlier runs processed."""
    silenced_count: int
    undelivered: dict[str, int]
    """By sink: the number of records that it has not received."""
    problems: dict[str, int]
    """By kind: the number of problems that the source reported in this run."""
    refused: dict[str, int]
    """By sink: the number of records that were invalid for it, and were logged instead."""
    rejecting_sinks: dict[str, str]
    """The last error of each sink that was reachable but rejecting records when the run ended."""

    def to_dict(self) -> dict[str, Any]:
        """Return the closing summary of JSON logs. Users parse it, so its keys are fixed."""
        values: dict[str, Any] = msgspec.to_builtins(self.summary)
        return values | {
            "resumed_at": self.resumed_at,
            "silenced": self.silenced_count,
            "undelivered": self.undelivered,
            "problems": self.problems,
            "refused": self.refused,
            "rejecting_sinks": self.rejecting_sinks,
        }


def run_watch(
    location: str,
    config: RunConfig,
    *,
    source: Source | None = None,
    store: StateStore | None = None,
    flags: ControlFlags | None = None,
    reload_config: Callable[[], RunConfig] | None = None,
    observers: Sequence[StepObserver[ProcessingLoop]] = (),
) -> RunResult:
    """Watch `location` until its input ends or `flags` requests a stop.

    `source` and `store` replace those that `location` and `config.state` name, and are closed at
    the end. `reload_config` is called when `flags` requests a reload, and each of `observers`
    after every step.
    """
    flags = flags or ControlFlags()
    config = config.resolve_for_source(location)
    load_config = reload_config or (lambda: config)
    is_unbounded = config.is_unbounded(location)
    with ExitStack() as stack:
        store = stack.enter_context(closing(store or open_store(config.state)))
        source = stack.enter_context(
            source or open_configured_source(location, config, store.position.cursor)
        )
        dispatcher = stack.enter_context(closing(build_dispatcher(config, store.outbox)))
        store.load(config.monitor_settings, [sink.label for sink in config.all_sinks])
        if store.position.source_location not in (None, location):
            log.warning(
                "the state has read %s; %s is read from its start, unless it is the same input",
                store.position.source_location,
                location,
            )
        delivery = DeliveryStage(config, source, store.outbox, dispatcher)
        loop = ProcessingLoop(source, store, delivery)
        resumed_at = loop.event_count
        should_preload = is_unbounded
        try:
            for step in stack.enter_context(closing(_iter_steps(loop, location, is_unbounded))):
                if should_preload and step.batch.events:
                    should_preload = False
                    _preload_drift_detector()
                for observe in observers:
                    observe(loop, step)
                if flags.should_stop:
                    log.info(STOPPING_MESSAGE)
                    break
                if flags.should_reload:
                    flags.should_reload = False
                    reload_delivery_config(
                        delivery,
                        lambda: load_config().resolve_for_source(location),
                        lambda reloaded: store.apply_settings(reloaded.monitor_settings),
                    )
        except InputError:
            if not config.state:  # Or the alerts raised before the error would be lost.
                delivery.drain(flags)
            raise
        undelivered = delivery.drain(flags)
        sink_stats = delivery.get_stats()
        store.save_final_snapshot()
        for observe in observers:
            observe(loop, StepResult(is_last=True))
    loop.reject_log.close(store.monitor.record_count)
    return build_run_result(loop, resumed_at, undelivered, [sink_stats])


def reload_delivery_config(
    delivery: DeliveryStage,
    load_config: Callable[[], RunConfig],
    on_reload: Callable[[RunConfig], None],
) -> None:
    """Apply the reloadable settings of `load_config()`, and pass the result to `on_reload`.

    If the new config is invalid, log the error and change nothing.
    """
    try:
        loaded = load_config()
        delivery.dispatcher.reconfigure(loaded.all_sinks, loaded.min_severity)
    except ConfigError as error:
        log.error("the config is not reloaded, and the old one stays: %s", error)
        return
    changes = {name: getattr(loaded, name) for name in RELOADABLE_SETTINGS}
    config = replace(delivery.config, **changes)
    delivery.apply_config(config)
    on_reload(config)
    names = loaded.__struct_fields__
    if unapplied := [name for name in names if getattr(loaded, name) != getattr(config, name)]:
        log.warning("a restart is needed to change %s", ", ".join(unapplied))
    log.info("reloaded: %d sinks, %d silences", len(config.all_sinks), len(config.silences))


def build_run_result(
    run: RunView,
    resumed_at: int,
    undelivered: dict[str, int],
    sink_stats: Iterable[Mapping[str, SinkStats]],
) -> RunResult:
    """Describe the finished `run`. `sink_stats` has one mapping for each process with sinks."""
    refused, rejecting_sinks = Counter[str](), {}
    for stats_by_label in sink_stats:
        for label, stats in stats_by_label.items():
            refused[label] += stats.refused
            if stats.is_rejecting and stats.error:
                rejecting_sinks[label] = stats.error
    return RunResult(
        summary=run.build_summary(),
        resumed_at=resumed_at,
        silenced_count=run.silenced_count,
        undelivered=undelivered,
        problems=dict(run.source.problems),
        refused=dict(+refused),
        rejecting_sinks=rejecting_sinks,
    )


def _iter_steps(loop: ProcessingLoop, location: str, is_unbounded: bool) -> Generator[StepResult]:
    if loop.config.learn is not None:
        yield from _learn_remaining_history(loop, loop.config.learn)
    yield from loop.watch_source(location, is_unbounded=is_unbounded)


def _learn_remaining_history(loop: ProcessingLoop, location: str) -> Iterator[StepResult]:
    """Learn the part of the history at `location` that earlier runs have not."""
    position = loop.store.position
    is_started = position.history_location == location
    if position.source_location is not None:
        if not is_started:
            log.warning("%s is not learned, as the state already holds later events", location)
    elif is_started and position.history_cursor is None:
        log.warning("the rest of %s is not learned, as a pipe cannot be resumed", location)
    else:
        cursor = position.history_cursor if is_started else None
        with open_configured_source(location, loop.config.to_bounded_read(), cursor) as history:
            yield from loop.learn_history(history)


def _preload_drift_detector() -> None:
    """Import the drift detector in the background, as that takes seconds.

    Call it after the first events: until then numba may be importing SciPy, which river needs too.
    """
    threading.Thread(target=import_module, args=["river.drift"], name="import").start()
