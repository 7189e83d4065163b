"""Errors that a user can correct. Each message gives the location, the value and the remedy."""


class StreamrareError(Exception):
    """The base class of every error that streamrare raises deliberately."""


class ConfigError(StreamrareError, ValueError):
    """An option or a config file is invalid."""


class InputError(StreamrareError):
    """A source cannot be opened, or is mostly unreadable."""


class LimitError(StreamrareError):
    """An operation would exceed one of the documented limits."""
