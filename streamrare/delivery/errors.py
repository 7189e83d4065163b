"""Delivery errors: transient, specific to a message, or fatal."""

from streamrare.common.errors import StreamrareError


class SinkDownError(StreamrareError):
    """The sink may recover, so the records are retried after at least `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SinkMisconfiguredError(SinkDownError):
    """The sink rejects the URL or the credentials. Records are retried until that is corrected."""


class RefusedError(StreamrareError):
    """The sink refused a message. Either one of its records is invalid or the sink is faulty."""


class DeliveryError(StreamrareError):
    """A fatal error, which ends the run."""


class FencedError(DeliveryError):
    """Another instance has taken over a Kafka sink."""


class OutputClosedError(DeliveryError):
    """The reader closed standard output, as `head` does. The run should end without a message."""
