"""Jobs in a child process."""

from contextlib import closing

import pytest

from streamrare import InputError
from streamrare.sources.child_process import ChildProcess, ChildProcessFailedError


def send_numbers(parent, count):
    print("noise")
    for number in range(count):
        parent.send(number)
    raise parent.receive()()


def test_a_queued_message_is_detected_after_the_previous_one_is_read():
    with closing(ChildProcess(send_numbers, 3)) as child:
        for number in range(3):
            assert child.has_message(60)
            assert child.receive() == number
        assert not child.has_message(0.05)


@pytest.mark.parametrize(
    ("raised_type", "expected_type"),
    [(InputError, InputError), (KeyError, ChildProcessFailedError)],
)
def test_a_jobs_exception_is_raised_in_the_parent(raised_type, expected_type):
    with closing(ChildProcess(send_numbers, 0)) as child:
        child.send(raised_type)
        child.process.wait()
        child.send("too late")
        with pytest.raises(expected_type):
            child.receive()
