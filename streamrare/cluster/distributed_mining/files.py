"""Mines many files on a cluster. Each worker reads consecutive files into its own shard."""

import glob
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from streamrare.api import build_stream, read_batches
from streamrare.cluster import log_forwarding
from streamrare.cluster.actors import VERSION, ActorCluster, require_same_version
from streamrare.cluster.distributed_mining.global_schema import synchronize_shards
from streamrare.cluster.distributed_mining.methods import run_distributed_method
from streamrare.cluster.distributed_mining.remote_shards import RemoteShards, ShardActor
from streamrare.cluster.distributed_mining.shards import Shard
from streamrare.cluster.secrets import WorkerKeyPair, encrypt_for_worker
from streamrare.common.errors import ConfigError, InputError
from streamrare.config.parameters import MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.encoding.masking.key import MaskingKey, adopt_key

log = logging.getLogger(__name__)

START_WARNING_SECONDS = 30


class FileShardActor(ShardActor):
    """An actor whose shard is read from files. The driver calls its methods by name."""

    def __init__(self) -> None:
        self._key_pair = WorkerKeyPair()
        self._log_buffer = log_forwarding.WorkerLogBuffer()

    def get_handshake(self) -> tuple[bytes, str]:
        """Return this actor's public key and streamrare version."""
        return self._key_pair.public_key, VERSION

    def load_files(
        self,
        paths: Sequence[str],
        config: RunConfig,
        encrypted_key: bytes,
        initialize_process: Callable[[], None],
    ) -> list[logging.LogRecord]:
        """Read `paths` into the shard, masking with `encrypted_key`, and return the log."""
        initialize_process()
        adopt_key(self._key_pair.decrypt(encrypted_key))
        stream = build_stream(
            (batch for path in paths for batch in read_batches(path, config)), config
        )
        if stream.unmatched_retractions:
            log.warning("%d deletes match no event of these files", stream.unmatched_retractions)
        self.shard = Shard(stream)
        return self._log_buffer.drain()


def resolve_input_files(sources: Sequence[str], config: RunConfig) -> list[Path]:
    """Expand the paths or glob patterns `sources` into distinct files, sorted within a pattern.

    Raise ConfigError for a setting of `config` that relates events of different files.
    """
    if config.group_by:
        raise ConfigError("group_by: the groups of many files are not summed; leave out --ray")
    if config.window_span.events:
        raise ConfigError("window: over many files give a time (24h) or 'all', not a count")
    joining = [name for name in ("key", "basket_by") if getattr(config, name)]
    joining += (f"derived.{name}" for name, field in config.derived.items() if field.over)
    if joining:
        raise ConfigError(f"{joining[0]} can join events of different files; leave out --ray")
    all_files: list[Path] = []
    for source in sources:
        names = [source] if Path(source).exists() else sorted(glob.glob(source, recursive=True))  # noqa: PTH207
        if not (files := [Path(name).absolute() for name in names if Path(name).is_file()]):
            raise InputError(f"{source}: no such file; --ray mines files that every node can read")
        all_files += files
    return list(dict.fromkeys(all_files))


def mine_on_cluster(
    cluster: ActorCluster,
    method: str,
    files: Sequence[Path],
    config: RunConfig,
    parameters: MiningParameters,
    initialize_process: Callable[[], None],
) -> Iterator[Any]:
    """Yield the results of `method` over `files`, with up to one worker for each CPU."""
    file_groups = partition_files(files, max(1, cluster.count_cpus()))
    actors = [cluster.start_actor(FileShardActor, config.ray_cpus) for _ in file_groups]
    handshakes = [actor.call("get_handshake") for actor in actors]
    while pending := wait(handshakes, START_WARNING_SECONDS).not_done:
        log.warning("%d workers wait for CPUs; add a node or lower ray_cpus", len(pending))
    key, calls = MaskingKey().secret, []
    worker_config = parse_config(RunConfig, config.to_monitor_options() | {"format": config.format})
    for actor, paths, handshake in zip(actors, file_groups, handshakes, strict=True):
        public_key, version = handshake.result()
        require_same_version(version)
        arguments = list(map(str, paths)), worker_config, encrypt_for_worker(key, public_key)
        calls.append(actor.call("load_files", *arguments, initialize_process))
    for number, call in enumerate(calls, 1):
        log_forwarding.emit_worker_logs(call.result(), f"worker {number}")
    window = synchronize_shards(RemoteShards(actors), config)
    yield from run_distributed_method(method, window, parameters)


def partition_files(files: Sequence[Path], max_group_count: int) -> list[list[Path]]:
    """Split `files` into up to `max_group_count` consecutive groups of about equal byte size."""
    sizes = [path.stat().st_size + 1 for path in files]
    total, ends = sum(sizes), accumulate(sizes)
    group_indices = (
        (end - size / 2) * max_group_count // total for end, size in zip(ends, sizes, strict=True)
    )
    file_groups = groupby(zip(group_indices, files, strict=True), lambda pair: pair[0])
    return [[path for _, path in pairs] for _, pairs in file_groups]
