"""Executes the API's queries against a run, as one of its observers."""

import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from streamrare.alerting.explain import SUPPRESSION_DESCRIPTIONS
from streamrare.groups import GroupedMonitor
from streamrare.model.limits import LIMIT_DESCRIPTIONS
from streamrare.observer import LocalRunView, RunView, StepResult
from streamrare.stream_monitor import StreamMonitor
from streamrare.web import queries as q
from streamrare.web import silences, views
from streamrare.web.alert_history import AlertHistory
from streamrare.web.queries import BusyError, NotFoundError
from streamrare.web.schemas import GroupRow, GroupsResponse, StatusResponse
from streamrare.web.task_queue import LoopTaskQueue
from streamrare.web.throttle import QueryThrottle
from streamrare.web.timeline import EventCountTimeline

type ViewBuilder = Callable[[StreamMonitor, str | None], Any]

MAX_CACHED_RESPONSES = 32
DASHBOARD_SEARCH_SECONDS = 1
REPORT_SEARCH_SECONDS = 5
"""The CPU time limits of the rule search, per model."""
VIEW_BUILDERS: dict[type[q.ModelQuery], ViewBuilder] = {
    q.DependenciesQuery: views.build_dependencies_view,
    q.FieldsQuery: views.build_fields_view,
    q.RulesQuery: partial(views.build_rules_view, timeout_seconds=REPORT_SEARCH_SECONDS),
    q.BorderQuery: views.build_border_view,
}
BACKGROUND_VIEW_BUILDERS: dict[type[q.ModelQuery], ViewBuilder] = {
    q.RulesQuery: partial(views.build_rules_view, timeout_seconds=DASHBOARD_SEARCH_SECONDS),
    q.BorderQuery: views.build_border_view,
}
"""The views that are built from a copy of the model while the loop continues."""


class BaseQueryService[Run: RunView]:
    """Executes the queries that need no model: status, alerts, timeline and silences.

    Without queries, it only records the alerts and the event count of each step.
    """

    def __init__(self) -> None:
        self._run_id = uuid.uuid4().hex
        self._has_started = False
        self._alert_history = AlertHistory()
        self._timeline = EventCountTimeline()
        self._task_queue = LoopTaskQueue[Run]()
        self._throttle = QueryThrottle()
        self._cached_responses: dict[q.ApiQuery, Any] = {}
        self._cache_lock = threading.Lock()

    def __call__(self, run: Run, step: StepResult) -> None:
        """Record `step`, then execute the queries that wait for the loop's thread."""
        self._throttle.record_step_end(step.duration_seconds)
        now = time.time()
        if not self._has_started:
            self._alert_history.load(run)
            self._timeline.load(run)
            if not self._timeline.points and run.event_count <= len(step.batch.events):
                start_time = now - step.duration_seconds
                self._timeline.add_point(start_time, 0, run.get_oldest_event_time())
            self._has_started = True
        if step.alerts or step.silenced_alerts:
            self._alert_history.add(step.alerts, step.silenced_alerts, now, run)
        if step.is_last or self._timeline.is_due(now, run.event_count):
            self._timeline.add_point(now, run.event_count, run.get_max_watermark())
            self._timeline.save(run, now, force=step.is_last)
        self._task_queue.run_pending(run)
        self._throttle.record_step_start()

    def run_query(self, query: q.ApiQuery) -> Any:
        """Execute `query` from any thread but the loop's, subject to the throttle.

        Raise BusyError if it cannot run now and has no cached response.
        """
        if not self._has_started:
            raise BusyError("the monitor is starting: it is loading its state and its kernels")
        match query:
            case q.AlertsQuery():
                return self._alert_history.read(query)
            case q.TimelineQuery():
                return self._timeline.points
            case q.SilencesQuery() | q.AddSilenceCommand() | q.DeleteSilenceCommand():
                return self._task_queue.submit_and_wait(
                    lambda run: self.run_query_in_loop(run, query)
                )
            case q.ExplainQuery():
                return self._run_throttled(query)
        return self._run_or_get_cached(query)

    def run_query_in_loop(self, run: Run, query: q.ApiQuery) -> Any:
        """Execute `query` in the loop's thread, without throttling."""
        match query:
            case q.StatusQuery():
                return self._build_status(run)
            case q.AlertsQuery() | q.TimelineQuery():
                return self.run_query(query)
            case q.SilencesQuery():
                return silences.list_silences(run)
            case q.AddSilenceCommand(silence):
                return silences.add_silence(run, silence)
            case q.DeleteSilenceCommand(silence_id):
                return silences.delete_silence(run, silence_id)
        raise NotImplementedError(type(query).__name__)

    def _run_or_get_cached(self, query: q.ApiQuery) -> Any:
        """Fall back to the previous response, which states its own age, if the run is busy."""
        try:
            response = self._run_throttled(query)
        except BusyError:
            response = self._cached_responses.get(query)
            if response is None:
                raise
        with self._cache_lock:  # The dict is in least-recently-used order.
            self._cached_responses.pop(query, None)
            self._cached_responses[query] = response
            if len(self._cached_responses) > MAX_CACHED_RESPONSES:
                del self._cached_responses[next(iter(self._cached_responses))]
        return response

    def _run_throttled(self, query: q.ApiQuery) -> Any:
        def run_task(run: Run) -> Any:
            # Check again, because a concurrent request may have used the budget meanwhile.
            with self._throttle.require_limiter(query).measure_run():
                return self.run_query_in_loop(run, query)

        self._throttle.require_limiter(query)
        return self._task_queue.submit_and_wait(run_task)

    def _build_status(self, run: Run) -> StatusResponse:
        now = time.time()
        return StatusResponse(
            run=self._run_id,
            at=now,
            name=run.config.name,
            source=run.source_location,
            window=str(run.config.window_span),
            group_by=run.config.group_by,
            keeps_state=bool(run.config.state),
            summary=run.build_summary(),
            rate=self._timeline.compute_event_rate(now, run.event_count),
            lag=run.source.lag,
            fraction=run.source.fraction,
            silenced=run.silenced_count,
            sinks=run.get_sink_stats(),
            problems=dict(run.source.problems),
            rejects=list(run.latest_rejects),
            why_held=SUPPRESSION_DESCRIPTIONS,
            limits_count=LIMIT_DESCRIPTIONS,
        )


class QueryService(BaseQueryService[LocalRunView]):
    """Adds the queries that read a monitor in this process: groups, model views and explain."""

    def __init__(self) -> None:
        super().__init__()
        self._search_lock = threading.Lock()

    def run_query_in_loop(self, run: LocalRunView, query: q.ApiQuery) -> Any:
        match query:
            case q.GroupsQuery(limit):
                return _list_groups(run.monitor, limit)
            case q.ModelQuery(group):
                return VIEW_BUILDERS[type(query)](*_select_monitor(run.monitor, group))
            case q.ExplainQuery(event):
                return run.monitor.explain(event)
        return super().run_query_in_loop(run, query)

    def _run_throttled(self, query: q.ApiQuery) -> Any:
        if isinstance(query, q.RulesQuery | q.BorderQuery):
            return self._run_on_copy(query)
        return super()._run_throttled(query)

    def _run_on_copy(self, query: q.ModelQuery) -> Any:
        """Search in the caller's thread, so that the loop pauses only to copy the model."""

        def copy_monitor(run: LocalRunView) -> tuple[StreamMonitor, str | None]:
            monitor, group = _select_monitor(run.monitor, query.group)
            with limiter.measure_run():
                return monitor.copy(), group

        if not self._search_lock.acquire(blocking=False):
            raise BusyError("another search is in progress")
        try:
            limiter = self._throttle.require_limiter(query)
            monitor_copy, group = self._task_queue.submit_and_wait(copy_monitor)
            with limiter.measure_run():
                return BACKGROUND_VIEW_BUILDERS[type(query)](monitor_copy, group)
        finally:
            self._search_lock.release()


def _select_monitor(monitor: StreamMonitor, group: str | None) -> tuple[StreamMonitor, str | None]:
    """Return the monitor and the name of `group`, by default the largest group."""
    if not isinstance(monitor, GroupedMonitor):
        if group is not None:
            raise NotFoundError("this run has no groups")
        return monitor, None
    if group is None:
        if not len(monitor):
            raise NotFoundError("there is no group yet")
        [(group, _)] = monitor.largest(1)
    if group not in monitor:
        raise NotFoundError("there is no such group")
    return monitor[group], group


def _list_groups(monitor: StreamMonitor, limit: int) -> GroupsResponse:
    if not isinstance(monitor, GroupedMonitor):
        return GroupsResponse(0, [])
    return GroupsResponse(len(monitor), [GroupRow(*group) for group in monitor.largest(limit)])
