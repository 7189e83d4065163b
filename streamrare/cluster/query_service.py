"""Answers the dashboard's queries about a whole cluster."""

import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamrare.cluster.actors import ActorHandle, WorkerLostError
from streamrare.cluster.distributed_mining.global_schema import synchronize_shards
from streamrare.cluster.distributed_mining.remote_shards import RemoteShards, call_all
from streamrare.cluster.views import MERGED_VIEW_BUILDERS
from streamrare.cluster.worker_pool import WorkerPool
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from streamrare.groups.partitioner import GroupPartitioner
from streamrare.observer import RunView
from streamrare.web import queries as q
from streamrare.web.queries import BusyError, NotFoundError
from streamrare.web.query_service import BaseQueryService
from streamrare.web.schemas import GroupRow, GroupsResponse

CALL_TIMEOUT_SECONDS = 10.0
MINING_TIMEOUT_SECONDS = 300.0
CACHE_TTL_FACTOR = 20
"""A merged view is cached for this many times as long as it took to compute."""


class _CachedView(NamedTuple):
    view: Any
    event_count: int
    expiry_time: float


class ClusterQueryService(BaseQueryService[RunView]):
    """Forwards the queries about models to the workers. The driver answers the others."""

    def __init__(self, pool: WorkerPool, config: RunConfig) -> None:
        super().__init__()
        self._pool = pool
        self._config = config
        self._mining_lock = threading.Lock()
        self._cached_views: dict[type[q.ModelQuery], _CachedView] = {}

    def run_query(self, query: q.ApiQuery) -> Any:
        try:
            match query:
                case q.GroupsQuery(limit):
                    return self._list_groups(limit)
                case q.ModelQuery(None) if self._config.group_by is None:
                    return self._get_merged_view(type(query))
                case q.ModelQuery(group):
                    group = self._find_largest_group() if group is None else group
                    worker = self._find_group_worker(group)
                    return _forward_query(worker, replace(query, group=group))
                case q.ExplainQuery(event):
                    return _forward_query(self._find_event_worker(event), query)
        except WorkerLostError as error:
            raise BusyError(str(error)) from None
        return super().run_query(query)

    def run_query_in_loop(self, run: RunView, query: q.ApiQuery) -> Any:
        if not isinstance(query, q.GroupsQuery | q.ModelQuery | q.ExplainQuery):
            return super().run_query_in_loop(run, query)
        # Only the closing report asks these here. It needs current views, and cannot retry.
        self._cached_views.clear()
        try:
            return self.run_query(query)
        except BusyError as error:
            if isinstance(query, q.GroupsQuery):
                return GroupsResponse(0, [])
            raise NotFoundError(str(error)) from None

    def _get_workers(self) -> list[ActorHandle]:
        supervisors = self._pool.get_active_supervisors()
        if not supervisors or any(s.health_status == "starting" for s in supervisors):
            raise BusyError("not every partition has a worker yet")
        return [supervisor.actor for supervisor in supervisors]

    def _list_groups(self, limit: int) -> GroupsResponse:
        if self._config.group_by is None:
            return GroupsResponse(0, [])
        event_counts, query = Counter[str](), q.GroupsQuery(limit)
        for response in call_all(self._get_workers(), CALL_TIMEOUT_SECONDS, "run_query", query):
            event_counts.update({group.name: group.events for group in response.largest})
        largest = sorted(event_counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]
        group_count = max(len(self._pool.partitions_by_group), len(event_counts))
        return GroupsResponse(group_count, [GroupRow(*pair) for pair in largest])

    def _find_largest_group(self) -> str:
        if not (largest := self._list_groups(1).largest):
            raise NotFoundError("there is no group yet")
        return largest[0].name

    def _find_group_worker(self, group: str) -> ActorHandle:
        if not (partitions := self._pool.partitions_by_group.get(group)):
            raise NotFoundError("there is no such group")
        return self._pool.supervisors[partitions[0]].actor

    def _find_event_worker(self, event: Any) -> ActorHandle:
        """Return the worker that has the group of `event`, or else the first worker."""
        if self._config.group_by:
            for group in GroupPartitioner(self._config).preview_partition(Batch([event])).batches:
                with suppress(NotFoundError):
                    return self._find_group_worker(group)
        return self._get_workers()[0]

    def _get_merged_view(self, query_type: type[q.ModelQuery]) -> Any:
        """Return the cached view, unless it has expired and more events have arrived since."""
        event_count = sum(status.summary.events for status in self._pool.get_worker_statuses())
        cached = self._cached_views.get(query_type)
        if cached and (cached.event_count == event_count or time.monotonic() < cached.expiry_time):
            return cached.view
        if not self._mining_lock.acquire(blocking=False):
            if cached:
                return cached.view
            raise BusyError("another search is in progress")
        start_time = time.monotonic()
        try:
            view = self._compute_merged_view(query_type)
        finally:
            self._mining_lock.release()
        expiry_time = start_time + CACHE_TTL_FACTOR * (time.monotonic() - start_time)
        self._cached_views[query_type] = _CachedView(view, event_count, expiry_time)
        return view

    def _compute_merged_view(self, query_type: type[q.ModelQuery]) -> Any:
        workers = self._get_workers()
        try:
            call_all(workers, CALL_TIMEOUT_SECONDS, "create_shard")
            window = synchronize_shards(RemoteShards(workers, MINING_TIMEOUT_SECONDS), self._config)
            return MERGED_VIEW_BUILDERS[query_type](window)
        finally:
            with suppress(WorkerLostError):
                call_all(workers, CALL_TIMEOUT_SECONDS, "drop_shard")


def _forward_query(worker: ActorHandle, query: q.ApiQuery) -> Any:
    [response] = call_all([worker], MINING_TIMEOUT_SECONDS, "run_query", query)
    return response
