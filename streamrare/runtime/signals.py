"""Turns signals into flags, which a run checks between batches."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass
class ControlFlags:
    """Requests to a run. A signal handler or another thread may set them."""

    should_stop: bool = False
    should_reload: bool = False


@contextmanager
def handle_signals(*, reload_on_sighup: bool = True) -> Iterator[ControlFlags]:
    """Install signal handlers, and yield the flags that they set.

    SIGTERM or SIGINT requests a stop, and a second one kills the process. SIGHUP requests a reload.
    """
    flags = ControlFlags()

    def set_flag(signal_number: int, _: object) -> None:
        if signal_number in _STOP_SIGNALS:
            flags.should_stop = True
            for stop_signal in _STOP_SIGNALS:
                signal.signal(stop_signal, signal.SIG_DFL)
        else:
            flags.should_reload = True

    handled_signals = (*_STOP_SIGNALS, signal.SIGHUP) if reload_on_sighup else _STOP_SIGNALS
    previous_handlers = {number: signal.signal(number, set_flag) for number in handled_signals}
    try:
        yield flags
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
