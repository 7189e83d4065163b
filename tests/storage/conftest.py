from tests.runtime.conftest import harness

__all__ = ["harness"]
