"""Ctrl-C inside the test process."""

import signal
import threading

import pytest


def assert_interruptible(call, after=0.3):
    """`call` raises KeyboardInterrupt, and the thread that did its work ends."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    timer = threading.Timer(after, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)
    for thread in threading.enumerate():
        if thread.name == "fastot":
            thread.join(2)
            assert not thread.is_alive()
