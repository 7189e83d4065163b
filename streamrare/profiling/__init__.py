"""Profile a source: how a monitor treats its fields, with advice and a starter config."""

from streamrare.profiling.profiler import profile, profile_batches
from streamrare.profiling.records import Profile

__all__ = ["Profile", "profile", "profile_batches"]
