"""A whole run on a cluster: opens its components, and handles stop and reload requests."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

from streamrare.cluster.actors import ActorCluster
from streamrare.cluster.driver import ClusterDriver
from streamrare.cluster.metrics import ClusterMetrics
from streamrare.cluster.query_service import ClusterQueryService
from streamrare.cluster.run_context import RunContext
from streamrare.cluster.worker_pool import WorkerPool
from streamrare.common.errors import InputError
from streamrare.config.run import RunConfig
from streamrare.encoding.masking.key import adopt_key
from streamrare.observer import StepObserver, StepResult
from streamrare.runtime.application import (
    STOPPING_MESSAGE,
    RunResult,
    build_run_result,
    reload_delivery_config,
)
from streamrare.runtime.signals import ControlFlags
from streamrare.sources.kafka.partitions import PartitionCoordinator
from streamrare.web import open_observers

log = logging.getLogger(__name__)


def watch_on_cluster(
    cluster: ActorCluster,
    location: str,
    config: RunConfig,
    *,
    flags: ControlFlags,
    reload_config: Callable[[], RunConfig],
    initialize_process: Callable[[], None],
    observers: Sequence[StepObserver[ClusterDriver]] = (),
) -> RunResult:
    """Like `run_watch`, with a worker on `cluster` for each partition of `location`.

    `config` and the results of `reload_config` must come from `build_cluster_config`. Each worker
    calls `initialize_process` when it starts. Raise the error of the first worker that failed.
    """
    context = RunContext(location, config, initialize_process)
    adopt_key(context.masking_key)
    with ExitStack() as stack:
        coordinator = stack.enter_context(PartitionCoordinator(location, config))
        pool = WorkerPool(cluster, coordinator, context, flags)
        dashboard_observers = stack.enter_context(
            open_observers(config, ClusterMetrics, partial(ClusterQueryService, pool, config))
        )
        observers = [*observers, *dashboard_observers]
        driver = stack.enter_context(closing(ClusterDriver(location, pool, context)))
        is_leader = is_stopping = False
        try:
            # A stop request goes to the workers. The driver continues until they have finished.
            for step in driver.iter_steps():
                if flags.should_stop and not is_stopping:
                    is_stopping = True
                    log.info(STOPPING_MESSAGE)
                if coordinator.is_leader and not is_leader:
                    is_leader = True
                    if config.state:  # The previous leader may have changed the silences.
                        driver.save_silences(context.load_driver_state().silences)
                for observe in observers:
                    observe(driver, step)
                if flags.should_reload:
                    flags.should_reload = False
                    reload_delivery_config(
                        driver.delivery,
                        lambda: context.stage_config(reload_config()),
                        lambda _: context.apply_staged_config(),
                    )
        except InputError:
            driver.delivery.drain(ControlFlags())
            raise
        # Without `flags`, so that even after a stop the sinks may continue while they progress.
        undelivered = Counter(driver.delivery.drain(ControlFlags()))
        sink_stats = [driver.delivery.get_stats()]
        for observe in observers:
            observe(driver, StepResult(is_last=True))
    if pool.error:
        raise pool.error
    for supervisor in pool.supervisors.values():
        undelivered.update(supervisor.result.undelivered if supervisor.result else {})
    sink_stats += (status.sink_stats for status in pool.get_worker_statuses())
    resumed_at = sum(supervisor.resumed_at or 0 for supervisor in pool.supervisors.values())
    return build_run_result(driver, resumed_at, dict(undelivered), sink_stats)
