"""Mine or score a whole source."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from streamrare.common.errors import ConfigError
from streamrare.common.records import Batch, Event, Reject
from streamrare.config.commands import parse_mining_options
from streamrare.config.parameters import MiningParameters
from streamrare.config.run import RunConfig
from streamrare.encoding.tables.data_frames import to_events
from streamrare.mining.pipeline import run_method, run_stages, validate_method
from streamrare.mining.search.selectors import warn_about_unknown_selectors
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.model.windowed_stream import WindowedStream
from streamrare.sources import Source, open_configured_source
from streamrare.sources.rejects import RejectLog

# Groups and scores import every detector, so they are imported only where they are used.
if TYPE_CHECKING:
    from streamrare.groups.offline import GroupStreams
    from streamrare.scoring import Score

type ProgressTracker = Callable[[Source], Iterator[Batch]]
type StreamsByGroup = Mapping[str | None, WindowedStream]
"""By group; without groups, the one window is under None."""


def mine(
    method: str,
    data: str | os.PathLike[str] | Iterable[Event] | Any,
    *,
    frame: bool = False,
    lazy: bool = False,
    **options: Any,
) -> Any:
    """Return the patterns that `method` finds in `data`, or in its last window.

    `data` is a path, a topic URL, a data frame or events, and `options` are settings and mining
    parameters. The result is a list of records; with `lazy`, an iterator over them; and with
    `frame`, a pandas data frame in mlxtend's columns. With `group_by`, each has its `group`.

    >>> baskets = [["pasta", "lemon"], ["pasta", "cake"], ["pasta", "lemon", "cake"]]
    >>> for pattern in mine("minimal-rare", baskets, min_count=2):
    ...     print(pattern.count, *pattern.items)
    1 item=cake item=lemon
    """
    if frame and lazy:
        raise ConfigError("give frame or lazy, not both")
    config, parameters = parse_mining_options(options)
    streams = read_streams(method, data, config, parameters)
    if frame:
        from streamrare.mining.data_frames import concat_frames, to_data_frame

        return concat_frames(
            [
                to_data_frame(run_stages(method, stream, parameters, lazy=False), stream, name)
                for name, stream in streams.items()
            ]
        )
    records = mine_streams(method, streams, parameters, lazy=lazy)
    return records if lazy else list(records)


def read_streams(
    method: str,
    data: Any,
    config: RunConfig,
    parameters: MiningParameters,
    track_progress: ProgressTracker = iter,
) -> StreamsByGroup:
    """Validate `parameters` for `method`, then read `data` and return its last window by group."""
    validate_method(method, parameters)
    batches, streams = (
        read_batches(data, config, track_progress),
        dict[str | None, WindowedStream](),
    )
    if config.group_by:
        from streamrare.groups.offline import GroupStreams

        _process_batches(groups := GroupStreams(config), batches)
        streams.update(sorted(groups.streams.items()))
    else:
        streams[None] = build_stream(batches, config)
    for stream in streams.values():
        stream.finish()
    warn_about_unknown_selectors(parameters, *streams.values())
    return streams


def mine_streams(
    method: str, streams: StreamsByGroup, parameters: MiningParameters, *, lazy: bool = False
) -> Iterator[Any]:
    if None in streams:
        return run_method(method, streams[None], parameters, lazy=lazy)
    from streamrare.groups.offline import add_group_field

    results = (
        add_group_field(str(group), run_method(method, stream, parameters, lazy=lazy))
        for group, stream in streams.items()
    )
    return chain.from_iterable(results)


def build_stream(batches: Iterable[Batch], config: RunConfig) -> WindowedStream:
    _process_batches(stream := WindowedStream(config, final=True), batches)
    return stream


def _process_batches(stream: WindowedStream | GroupStreams, batches: Iterable[Batch]) -> None:
    reject_log = RejectLog()
    for batch in batches:
        rejects = [change for change in stream.process_batch(batch) if isinstance(change, Reject)]
        reject_log.add([*batch.rejects, *rejects], stream.record_count)
    reject_log.close(stream.record_count)


def score_batches(batches: Iterable[Batch], config: RunConfig) -> Iterator[list[Score]]:
    """Yield the scores of the events of each of `batches`."""
    from streamrare.groups.offline import GroupScorer
    from streamrare.scoring import Scorer

    scorer, reject_log = (GroupScorer if config.group_by else Scorer)(config), RejectLog()
    for batch in chain(batches, [END_OF_INPUT]):
        scores, rejects = scorer.process(batch)
        reject_log.add([*batch.rejects, *rejects], scorer.record_count)
        yield scores
    reject_log.close(scorer.record_count)


def read_batches(
    data: Any, config: RunConfig, track_progress: ProgressTracker = iter
) -> Iterator[Batch]:
    if isinstance(data, str | os.PathLike):
        with open_configured_source(os.fspath(data), config.to_bounded_read()) as source:
            yield from track_progress(source)
    else:
        yield Batch(to_events(data))
