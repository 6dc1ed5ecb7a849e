"""A caller's link to the farm: the one that is running, or else one that it starts."""

import logging
import os
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.authentication import authentication_token_setup
from ray.exceptions import AuthenticationError

from actors.names import DISPATCHER, NAMESPACE, RECORDER
from actors.rendezvous import Rendezvous
from actors.shutdown import stop_actors
from farm.errors import FarmError
from farm.home import Home
from farm.locks import lock


class NotRunning(FarmError):
    """There is no farm, and the caller did not want one started."""


class Connection:
    """Ray allows a process one cluster, so its connections share the first one's."""

    _open = 0
    _joined = ExitStack()

    def __init__(self, address: str | None, *, start: bool = True, stay: bool = False) -> None:
        self.meeting = Rendezvous(Home.from_environment())
        self.closed = False
        Connection._open += 1
        try:
            with lock(self.meeting.door):
                if not ray.is_initialized():
                    self._join(address, start=start, jobs=stay)
                self.dispatcher, self.recorder = self._actors(start=start)
                if stay and self.meeting.host():
                    self.meeting.stay.touch()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            Connection._open -= 1
            if not Connection._open:
                Connection._joined.close()

    def status(self) -> dict[str, Any]:
        address = ray.get_runtime_context().gcs_address
        report = {"address": address, **ray.get(self.dispatcher.status.remote())}
        if self._is_embedded(address) and (url := self.meeting.jobs_url.read_text()):
            report |= {"jobs_url": url, "token_path": str(self.meeting.token)}
        return report

    def stop_farm(self) -> None:
        if self._is_embedded(ray.get_runtime_context().gcs_address):
            self.close()
            with lock(self.meeting.door):
                self.meeting.stop_host()
        else:
            stop_actors()

    def _is_embedded(self, address: str) -> bool:
        return self.meeting.host() is not None and address == self.meeting.address()

    def _join(self, address: str | None, *, start: bool, jobs: bool) -> None:
        meeting = self.meeting
        address = address or meeting.address() or os.environ.get("RAY_ADDRESS")
        if not address and not start:
            raise NotRunning(f"no farm is running on {meeting.home.root}")
        Connection._joined.callback(self._stop_if_last)
        Connection._joined.enter_context(lock(meeting.callers, shared=True))
        if not address:
            meeting.start_host(jobs=jobs)
            address = meeting.address() or ""
        environment = {}
        if self._is_embedded(address):
            environment["RAY_AUTH_TOKEN"] = meeting.token.read_text()
        Connection._joined.callback(ray.shutdown)
        _init_ray(address, environment, loopback=self._is_embedded(address))

    def _stop_if_last(self) -> None:
        with lock(self.meeting.door):
            if self.meeting.is_abandoned():
                self.meeting.stop_host()

    def _actors(self, *, start: bool) -> tuple[Any, Any]:
        try:
            return ray.get_actor(DISPATCHER, NAMESPACE), ray.get_actor(RECORDER, NAMESPACE)
        except ValueError:
            address = ray.get_runtime_context().gcs_address
            if not start:
                raise NotRunning(f"no farm is running on {address}") from None
        self.meeting.launch_on(address)
        return self._actors(start=False)


def _init_ray(address: str, environment: dict[str, str], *, loopback: bool) -> None:
    # Ray has read these already. Under `uv run` it would upload the working folder.
    constants: dict[str, Any] = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False} | (
        {"ENABLE_RAY_CLUSTER": False} if loopback else {}
    )
    with patch.dict(os.environ, environment), patch.multiple(ray_constants, **constants):
        authentication_token_setup.AuthenticationTokenLoader.instance().reset_cache()
        try:
            ray.init(address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, AuthenticationError) as error:
            raise FarmError(f"cannot join the Ray cluster at {address}: {error}") from None
