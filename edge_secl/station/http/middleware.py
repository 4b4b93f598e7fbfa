"""What a request must pass before a route sees it: who may ask, and how much they may send."""

import asyncio
import ipaddress
import re
import secrets
from contextlib import ExitStack, suppress

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_secl.station.budget import Budget
from edge_secl.station.limits import MIB, Limits

# These tell nothing about the model. The page must load before it can ask for the token.
OPEN = re.compile(r"/|/docs|/openapi\.json|/healthz|/readyz|/v2/health/(live|ready)|/(page|static-offline-docs)/.*")
LINGER_SECONDS = 5.0
SMALL_BODY = 1 << 16  # counted among a connection's buffers


def is_loopback(host: str) -> bool:
    """Judged by spelling, not by DNS, where a name's owner could point it at this machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, budget: Budget, token: str | None, loopback: bool) -> None:
        self._app, self._limits, self._budget, self._token, self._loopback = app, limits, budget, token, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        with _Body(headers, receive, send, self._limits, self._budget) as body:
            try:
                self._check_caller(scope, headers)
                body.check_size(body.most)
            except HTTPException as error:
                return await refusal(error)(scope, receive, body.send)
            await self._app(scope, body.receive, body.send)

    def _check_caller(self, scope: Scope, headers: Headers) -> None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self._token.encode())
            if not right and not OPEN.fullmatch(scope["path"]):
                remedy = "This service needs its token. Send the header `Authorization: Bearer TOKEN`."
                raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
            return
        # With no token, any site open in the user's browser could post here, or point its own name at 127.0.0.1.
        host = headers.get("host", "localhost")
        if self._loopback and not is_loopback(re.sub(r":\d*$", "", host).strip("[]")):
            raise HTTPException(403, "Without a token the service answers only as localhost. Start it with one.")
        if scope["method"] == "POST" and _from_another_site(headers, host):
            raise HTTPException(403, "A page of another site may not post here. Use this service's own page, at /.")


class _Body(ExitStack):
    """One request's body, read within the limits of size, time and memory. It has its memory until the block ends."""

    def __init__(self, headers: Headers, receive: Receive, send: Send, limits: Limits, budget: Budget) -> None:
        super().__init__()
        self._receive, self._send, self._limits, self._budget = receive, send, limits, budget
        self._declared = "transfer-encoding" not in headers
        self.most = int(headers.get("content-length", 0)) if self._declared else limits.body
        self._unread, self._size = self.most > 0, 0
        self._deadline = anyio.current_time() + limits.upload_seconds
        self._arriving: ExitStack | None = None

    def check_size(self, size: int) -> None:
        if size > self._limits.body:
            remedy = "Send a smaller image, or start the service with a larger --max-body."
            raise HTTPException(413, f"The body is over the limit of {self._limits.body / MIB:.3g} MiB. {remedy}")

    async def receive(self) -> Message:
        if not self._unread:
            return await self._receive()
        if not self._arriving and (self.most if self._declared else self._size) > SMALL_BODY:
            await self._budget.admit(self.most)
            self.callback(self._budget.answered, self.most)
            self._arriving = self.enter_context(ExitStack())
            self._arriving.callback(self._budget.arrived, self.most)
            self._deadline = anyio.current_time() + self._limits.upload_seconds
        with anyio.CancelScope(deadline=self._deadline):
            message = await self._receive()
            self._unread = message.get("more_body", False)
            self._size += len(message.get("body", b""))
            self.check_size(self._size)
            if self._arriving and not self._unread:
                asyncio.get_running_loop().call_soon(self._arriving.close)  # after the route has joined the pieces
            return message
        self._unread = False
        late = f"The body took over {self._limits.upload_seconds:g} s to arrive. Send a smaller image."
        raise HTTPException(408, late, {"Connection": "close"})

    async def send(self, message: Message) -> None:
        # Closing on a client that is still sending would give it a broken pipe instead of this answer.
        if self._unread and message["type"] == "http.response.body" and not message.get("more_body"):
            await self._send({**message, "more_body": True})
            with anyio.move_on_after(LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
            message = {"type": "http.response.body"}
        await self._send(message)


def _from_another_site(headers: Headers, host: str) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and localhost, and Origin with every post. Programs send neither."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != host
