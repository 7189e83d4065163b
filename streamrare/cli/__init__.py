"""The `streamrare` command."""

import os
import sys

import click

from streamrare.cli.commands import streamrare
from streamrare.cli.logs import configure_logging, log
from streamrare.common.errors import ConfigError, StreamrareError
from streamrare.delivery.errors import DeliveryError, OutputClosedError


def main() -> None:
    """Run the command line. An expected error is one line on standard error, with no traceback."""
    configure_logging()
    try:
        streamrare.main(standalone_mode=False, prog_name="streamrare")
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _exit_with_error(error.format_message(), 2)
    except DeliveryError as error:
        # Keep the interpreter from flushing once more to an output that has failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, OutputClosedError):  # A closed pipe is not a failure.
            _exit_with_error(str(error), 1)
    except StreamrareError as error:
        _exit_with_error(str(error), 2 if isinstance(error, ConfigError) else 1)
    except click.Abort:
        sys.exit(130)


def _exit_with_error(message: str, status: int) -> None:
    log.error("%s", message)
    sys.exit(status)
