"""Run blocking calls that may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_daemon_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` on a daemon thread, which, unlike a pool's thread, cannot block exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
