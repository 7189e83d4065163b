"""Read events from files and pipes."""
