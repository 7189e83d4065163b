"""A `ShardSet` whose shards are in actors, which are called concurrently."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate

from streamrare.cluster.actors import ActorHandle, WorkerLostError
from streamrare.cluster.distributed_mining.shards import Shard


class ShardActor:
    """The base class of actors that hold a shard for `RemoteShards`."""

    shard: Shard | None = None

    def run_on_shard[T](self, function: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Return `function(shard, *arguments)`. A restarted actor has no shard, and raises."""
        if self.shard is None:
            raise WorkerLostError("a worker was lost while it was counting")
        return function(self.shard, *arguments)


class RemoteShards:
    def __init__(self, actors: Sequence[ActorHandle], timeout_seconds: float | None = None) -> None:
        self._actors = actors
        self._timeout_seconds = timeout_seconds

    def map_shards[**P, T](
        self, function: Callable[Concatenate[Shard, P], T], *arguments: P.args, **keywords: P.kwargs
    ) -> list[T]:
        bound = partial(function, **keywords)
        return call_all(self._actors, self._timeout_seconds, "run_on_shard", bound, arguments)


def call_all(
    actors: Sequence[ActorHandle], timeout_seconds: float | None, method: str, *arguments: Any
) -> list[Any]:
    """Return the results of `method` on all `actors`. Raise WorkerLostError on a timeout."""
    calls = [actor.call(method, *arguments) for actor in actors]
    try:
        return [call.result(timeout_seconds) for call in calls]
    except TimeoutError:
        raise WorkerLostError(f"a worker has not responded for {timeout_seconds:g} s") from None
