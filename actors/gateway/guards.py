"""Who may call the gateway, and how often."""

import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from farm.host.atomic import atomic_write
from farm.host.home import Home

BURST_S = 10
LATER = {"Retry-After": "1"}


def kept_token(home: Home) -> str:
    """For a gateway that was given none. It is made once, so that URLs outlast a restart."""
    path = home.run / "gateway-token"
    if not (path.exists() and path.stat().st_size):
        with atomic_write(path, durably=True) as draft:
            draft.write_text(secrets.token_hex(24))
    return path.read_text()


class Gatekeeper:
    """The token comes as a bearer token or, for clients that send no header, as a URL prefix."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix, _, rest = scope["path"].removeprefix("/").partition("/")
        header = re.sub(r"(?i)^bearer +", "", Headers(scope=scope).get("authorization", ""))
        app = self._app
        if self._is_token(prefix):
            scope = {**scope, "path": f"/{rest}"}
        elif not self._is_token(header):
            app = JSONResponse({"detail": "the token is missing or wrong"}, 401)
        await app(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._token.encode())


class RateLimit:
    def __init__(self, per_second: float, least_burst: int) -> None:
        self.per_second = per_second
        self._most = self._credit = max(least_burst, per_second * BURST_S)
        self._counted_at = time.monotonic()

    def admits(self, count: int) -> bool:
        """Takes all of them, or none."""
        return count <= self._allowed() and self.take(count) == count

    def take(self, count: int) -> int:
        """Takes as many of them as the rate allows."""
        taken = min(count, self._allowed())
        self._credit -= taken
        return taken

    def _allowed(self) -> int:
        earned = (time.monotonic() - self._counted_at) * self.per_second
        self._credit, self._counted_at = min(self._most, self._credit + earned), time.monotonic()
        return int(self._credit)
