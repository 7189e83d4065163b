from tests.detectors.conftest import monitor, snapshot

__all__ = ["monitor", "snapshot"]
