"""A link from inside Ray, to the farm that is running, or else to one that it starts."""

import logging
import os
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from typing import Any

import psutil
import ray
from ray._private.authentication import authentication_token_setup
from ray.exceptions import ActorDiedError, AuthenticationError

from actors.cluster.environment import environment_with
from actors.cluster.names import DISPATCHER, HEAD_NODE, MIRROR, NAMESPACE, RECORDER
from actors.cluster.ray_errors import cause_of, describe
from actors.cluster.rendezvous import Rendezvous
from actors.cluster.shutdown import stop_actors
from farm.host.home import Home
from farm.link.base import CLOSED, STOPPED, Link, NotRunning
from farm.patching.ray import IS_CLUSTER, UPLOADS_UNDER_UV
from farm.schema.errors import FarmError


class Connection(Link):
    """Ray allows a process one cluster, so its connections share the first one's."""

    _open = 0
    _joined = ExitStack()
    _address: str | None = None  # As given, if this process joined.

    def __init__(self, address: str | None, *, start: bool = True, stay: bool = False) -> None:
        self.meeting = Rendezvous(Home.from_environment())
        self.closed = False
        Connection._open += 1
        try:
            with self.meeting.hold(self.meeting.door):
                if not ray.is_initialized():
                    self._join(address, start=start, jobs=stay)
                self._handles = self._actors(start=start)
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

    def send(self, actor: str, method: str, *arguments: Any) -> Future[Any]:
        return self._send(getattr(self._handles[actor], method), *arguments)

    def status(self) -> dict[str, Any]:
        address = ray.get_runtime_context().gcs_address
        report = {"address": address, "gateway_url": self.call(DISPATCHER, "gateway_url")}
        for actor in self._handles:
            report |= self.call(actor, "status")
        if self.embedded_host() and (url := self.meeting.jobs_url.read_text()):
            report |= {"jobs_url": url, "token_path": str(self.meeting.token)}
        return report

    def stop_farm(self) -> None:
        if self.embedded_host():
            self.close()
            self.meeting.stop_embedded()
        else:
            self._send(ray.remote(stop_actors).options(num_cpus=0, resources=HEAD_NODE)).result()

    def embedded_host(self) -> psutil.Process | None:
        """The host of the Ray that this process has joined, if the farm started that."""
        host = self.meeting.host()
        return host if host and self._is_embedded(ray.get_runtime_context().gcs_address) else None

    def _send(self, function: Any, *arguments: Any) -> Future[Any]:
        reply: Future[Any] = Future()
        if self.closed:  # Or Ray would start a cluster to send it to.
            reply.set_exception(FarmError(CLOSED))
        else:
            call = function.remote(*arguments).future()
            call.add_done_callback(lambda done: _copy_outcome(done, reply))
        return reply

    def _is_embedded(self, address: str) -> bool:
        return self.meeting.host() is not None and address == self.meeting.address()

    def _join(self, address: str | None, *, start: bool, jobs: bool) -> None:
        meeting = self.meeting
        address = address or meeting.address() or os.environ.get("RAY_ADDRESS")
        if address and address.startswith("http"):
            raise FarmError(
                "an HTTP address is a gateway's or Ray's job server's, and this needs the "
                "cluster's: give HOST:PORT, or from another machine ray://HOST:10001"
            )
        if not address and not start:
            raise NotRunning(f"no farm is running on {meeting.home.root}")
        Connection._joined.callback(self._stop_if_last)
        Connection._joined.enter_context(meeting.hold(meeting.callers, shared=True))
        if not address:
            meeting.start_host(jobs=jobs)
            address = meeting.address() or ""
        environment = {}
        if self._is_embedded(address):
            environment["RAY_AUTH_TOKEN"] = meeting.token.read_text()
        Connection._joined.callback(ray.shutdown)
        Connection._address = address
        Connection._joined.callback(setattr, Connection, "_address", None)
        _init_ray(address, environment, loopback=self._is_embedded(address))

    def _stop_if_last(self) -> None:
        with self.meeting.hold(self.meeting.door) as held:
            if held and self.meeting.is_abandoned():
                self.meeting.stop_host()

    def _actors(self, *, start: bool) -> dict[str, Any]:
        try:
            return {name: ray.get_actor(name, NAMESPACE) for name in (DISPATCHER, RECORDER, MIRROR)}
        except ValueError:
            address = Connection._address or ray.get_runtime_context().gcs_address
            if not start:
                raise NotRunning(f"no farm is running on {address}") from None
        self.meeting.launch_on(address)
        return self._actors(start=False)


def _copy_outcome(done: Future[Any], reply: Future[Any]) -> None:
    if not (error := done.exception()):
        reply.set_result(done.result())
    elif isinstance(cause := cause_of(error), FarmError):
        reply.set_exception(cause)
    elif isinstance(error, ActorDiedError):
        reply.set_exception(FarmError(STOPPED))
    else:
        reply.set_exception(FarmError(f"the farm did not answer: {describe(error)}"))


def _init_ray(address: str, environment: dict[str, str], *, loopback: bool) -> None:
    # Despite its name, a count of tries at the address. Each takes 40 s, and Ray's default is 20.
    tries = "RAY_gcs_server_port_wait_time_s"
    environment = environment | {tries: os.environ.get(tries, "1")}
    with (
        environment_with(environment),
        # Ray has read these already. Under `uv run` it would upload the working folder.
        UPLOADS_UNDER_UV.replaced(False),
        IS_CLUSTER.replaced(False) if loopback else nullcontext(),
    ):
        authentication_token_setup.AuthenticationTokenLoader.instance().reset_cache()
        try:
            ray.init(address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, AuthenticationError) as error:
            raise FarmError(f"cannot join the Ray cluster at {address}: {error}") from None
