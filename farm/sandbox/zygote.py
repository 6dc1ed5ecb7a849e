"""Imports torch and Triton once, never touches CUDA, and forks a supervisor for each connection.

Started as: python -m farm.sandbox.zygote LISTENER_FD SITE DEVICE MISSING,MECHANISMS HIDDEN...
"""

import os
import select
import shutil
import signal
import socket
import sys
import traceback
import warnings
from pathlib import Path

from farm.host import imports
from farm.sandbox import allowance


def main(listener: socket.socket, device: str, lacks: list[str], hidden: list[Path]) -> None:
    with imports.gc_frozen():
        from farm.runner import server
        from farm.sandbox import supervisor

        server.preload(gpu=device == "cuda")

    def serve(descriptors: list[int]) -> None:
        allowance.install(descriptors[0])
        server.serve(descriptors)

    # NVML keeps a thread, which no runner needs.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Standard input closes when the pool ends.
    while 0 not in select.select([0, listener.fileno()], [], [])[0]:
        judge, _ = listener.accept()
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                supervisor.keep(judge, hidden, lacks, serve)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
            finally:
                os._exit(0)
        judge.close()


if __name__ == "__main__":
    descriptor, root, device, lacks, *hidden = sys.argv[1:]
    main(socket.socket(fileno=int(descriptor)), device, lacks.split(","), list(map(Path, hidden)))
    shutil.rmtree(root, ignore_errors=True)  # Here, as the pool may have been killed.
