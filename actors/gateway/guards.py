"""Who may call the gateway, and how often."""

import secrets
import time

from starlette.datastructures import URL, Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from actors.gateway.settings import LOOPBACK

BURST_S = 10


class Gatekeeper:
    """The token comes as a bearer token or, for clients that send no header, as a URL prefix."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        prefix, _, rest = scope["path"].removeprefix("/").partition("/")
        app = self._app
        if not self._token:
            # Or any web page could run code here, through its visitor's browser.
            if "origin" in headers or URL(scope=scope).hostname not in LOOPBACK:
                app = JSONResponse({"detail": "without a token, only local programs may call"}, 403)
        elif self._is_token(prefix):
            scope = {**scope, "path": f"/{rest}"}
        elif not self._is_token(headers.get("authorization", "").removeprefix("Bearer ")):
            app = JSONResponse({"detail": "the token is missing or wrong"}, 401)
        await app(scope, receive, send)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), (self._token or "").encode())


class RateLimit:
    def __init__(self, per_second: float, least_burst: int) -> None:
        self.per_second = per_second
        self._most = self._credit = max(least_burst, per_second * BURST_S)
        self._counted_at = time.monotonic()

    def admits(self, count: int) -> bool:
        earned = (time.monotonic() - self._counted_at) * self.per_second
        self._credit, self._counted_at = min(self._most, self._credit + earned), time.monotonic()
        if admitted := count <= self._credit:
            self._credit -= count
        return admitted
