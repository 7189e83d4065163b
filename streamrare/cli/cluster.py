"""`watch --ray` and `mine --ray`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streamrare.cli.interpreter import tune_interpreter
from streamrare.cli.progress import ProgressObserver
from streamrare.cli.summary import report_run_result
from streamrare.cluster.configs import build_cluster_config
from streamrare.cluster.ray_client import connect_to_ray, require_ray_extra
from streamrare.config.parameters import MiningParameters
from streamrare.config.run import RunConfig
from streamrare.runtime.signals import ControlFlags


def watch_on_ray(
    location: str, config: RunConfig, flags: ControlFlags, read_config: Callable[[], RunConfig]
) -> None:
    """Watch `location` on the cluster at `config.ray`, and print a summary."""
    config = build_cluster_config(config, location)
    assert config.ray is not None
    with connect_to_ray(config.ray) as cluster:
        tune_interpreter()
        from streamrare.cluster.application import watch_on_cluster

        result = watch_on_cluster(
            cluster,
            location,
            config,
            flags=flags,
            reload_config=lambda: build_cluster_config(read_config(), location),
            initialize_process=tune_interpreter,
            observers=[ProgressObserver()],
        )
    remedy = "with --state or a [kafka] group, the next run would raise it again"
    report_run_result(result, None if config.kafka.group else remedy)


def mine_on_ray(
    method: str, sources: Sequence[str], config: RunConfig, parameters: MiningParameters
) -> Iterator[Any]:
    """Yield the results of `method` over the files `sources`, mined on `config.ray`."""
    assert config.ray is not None
    require_ray_extra()
    from streamrare.cluster.distributed_mining.files import mine_on_cluster, resolve_input_files
    from streamrare.cluster.distributed_mining.methods import check_distributed_method

    check_distributed_method(method, parameters)
    files = resolve_input_files(sources, config)
    with connect_to_ray(config.ray) as cluster:
        yield from mine_on_cluster(cluster, method, files, config, parameters, tune_interpreter)
