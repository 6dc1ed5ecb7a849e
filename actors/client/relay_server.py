"""The far end of a `Relay`: python -m actors.client.relay_server PIPE_FD"""

import os
import sys
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import Any

import psutil

from actors.client.connection import Connection
from actors.cluster.rendezvous import wait_for_exit
from farm.schema.errors import FarmError


def serve(pipe: Pipe) -> None:
    address, start = pipe.recv()
    try:
        connection = Connection(address, start=start)
    except FarmError as refusal:
        pipe.send(refusal)
        return
    sending = threading.Lock()

    def answer(number: int, reply: Future[Any]) -> None:
        error = reply.exception()
        with sending, suppress(OSError):
            pipe.send((number, None if error else reply.result(), error))

    with closing(connection), suppress(EOFError, ConnectionError):
        if host := connection.embedded_host():
            threading.Thread(target=_end_with, args=[host], daemon=True).start()
        pipe.send(None)
        while request := pipe.recv():
            number, *call = request
            connection.send(*call).add_done_callback(partial(answer, number))


def _end_with(host: psutil.Process) -> None:
    """At once, where Ray would keep the caller waiting for a minute."""
    wait_for_exit(host)
    os._exit(0)


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    serve(Pipe(descriptor))
