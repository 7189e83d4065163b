"""The dashboard, its JSON API and the probes at `--listen`, and the dashboard as a `--report`.

A query service observes a run and executes the API's queries. `server` exposes it over HTTP, and
`report` embeds its responses in one HTML file.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from streamrare.config.run import RunConfig

if TYPE_CHECKING:
    from streamrare.observer import StepObserver, StepResult
    from streamrare.web.query_service import BaseQueryService
    from streamrare.web.routes import HealthReporter

    class MetricsObserver(HealthReporter, Protocol):
        def __call__(self, run: Any, step: StepResult, /) -> None: ...


@contextmanager
def open_observers(
    config: RunConfig,
    metrics_factory: Callable[[], MetricsObserver] | None = None,
    query_service_factory: Callable[[], BaseQueryService[Any]] | None = None,
) -> Iterator[list[StepObserver[Any]]]:
    """Yield the observers for `config.listen` and `config.report`, and serve HTTP meanwhile.

    The factories default to the implementations for a run in this process. Without either option,
    nothing is imported. Raise ConfigError if the address or the report path is unusable.
    """
    if config.listen is None and config.report is None:
        yield []
        return
    from streamrare.metrics import LoopMetrics
    from streamrare.web.query_service import QueryService
    from streamrare.web.report import check_report_path, save_report
    from streamrare.web.server import serve_dashboard

    query_service = (query_service_factory or QueryService)()
    observers: list[StepObserver[Any]] = [query_service]
    if config.report is not None:
        report_path = check_report_path(config.report)

        def save_report_after_last_step(run: Any, step: StepResult) -> None:
            if step.is_last:
                save_report(partial(query_service.run_query_in_loop, run), report_path)

        observers.append(save_report_after_last_step)
    if config.listen is None:
        yield observers
        return
    metrics = (metrics_factory or LoopMetrics)()
    with serve_dashboard(config, metrics, query_service):
        yield [metrics, *observers]
