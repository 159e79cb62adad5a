"""Progress on the driver's log while trees grow, there or on Spark."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

log = logging.getLogger(__name__)

INTERVAL = 10.0
"""Seconds between two lines."""


@dataclass(frozen=True)
class Messenger:
    """A task can return nothing before it ends, so it sends its rounds as datagrams. Losing them does no harm."""

    address: tuple[str, int] | None
    token: bytes

    def __call__(self, text: str) -> None:
        if self.address:
            with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(self.token + text.encode(), self.address)


def local_progress() -> Callable[[str], None]:
    shown = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= INTERVAL:
            shown = time.monotonic()
            log.info("%s", text)

    return show


@contextmanager
def remote_progress(host: str | None) -> Iterator[Messenger]:
    """`host` is where executors find the driver. If this process is elsewhere, only the time that has passed shows."""
    token, done, show, started = secrets.token_bytes(16), threading.Event(), local_progress(), time.monotonic()
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        address = None
        with suppress(OSError):
            receiver.bind((host or "localhost", 0))
            address = receiver.getsockname() if host else None
        receiver.settimeout(0.1)

        def listen() -> None:
            latest = "Waiting for the workers"
            while not done.is_set():
                with suppress(OSError):
                    if (message := receiver.recv(256)).startswith(token):
                        latest = message.removeprefix(token).decode(errors="replace")
                show(f"{latest} ({time.monotonic() - started:.0f} s)")

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield Messenger(address, token)
        finally:
            done.set()
            listener.join()
