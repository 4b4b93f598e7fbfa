"""What a request must pass before a route sees it: who may ask, and how much they may send."""

import asyncio
import ipaddress
import re
import secrets
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_secl.service.limits import MIB, Limits
from edge_secl.service.workers import busy

# These tell nothing about the model. The page must load before it can ask for the token.
OPEN = re.compile(r"/|/docs|/openapi\.json|/healthz|/readyz|/v2/health/(live|ready)|/(page|static-offline-docs)/.*")
LINGER_SECONDS = 5.0


def is_loopback(host: str) -> bool:
    """By spelling alone: what another name resolves to is up to its owner."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, token: str | None, loopback: bool) -> None:
        self._app, self._limits, self._token, self._loopback = app, limits, token, loopback
        self._held = 0  # bytes of the bodies in hand

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, size = Headers(scope=scope), 0
        declared = int(headers.get("content-length", 0))
        unread = declared > 0 or "transfer-encoding" in headers
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._limits.upload_seconds

        async def bounded() -> Message:
            nonlocal size, unread
            if not unread:
                return await receive()
            try:
                message = await asyncio.wait_for(receive(), deadline - clock())
            except asyncio.TimeoutError:
                unread = False
                late = f"The body took over {self._limits.upload_seconds:g} s to arrive. Send a smaller image."
                raise HTTPException(408, late, {"Connection": "close"}) from None
            unread, arrived = message.get("more_body", False), len(message.get("body", b""))
            size += arrived
            self._held += arrived
            self._check_size(size)
            if self._held > self._limits.bodies:
                raise busy("too many large uploads are under way")
            return message

        async def lingering(message: Message) -> None:
            # Closing on a client that is still sending would give it a broken pipe instead of this answer.
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(_discard(receive), LINGER_SECONDS)
                message = {"type": "http.response.body"}
            await send(message)

        try:
            self._check_caller(scope, headers)
            self._check_size(declared)
        except HTTPException as error:
            return await refusal(error)(scope, receive, lingering)
        try:
            await self._app(scope, bounded, lingering)
        finally:
            self._held -= size

    def _check_size(self, size: int) -> None:
        if size > self._limits.body:
            remedy = "Send a smaller image, or start the service with a larger --max-body."
            raise HTTPException(413, f"The body is over the limit of {self._limits.body / MIB:.3g} MiB. {remedy}")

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


def _from_another_site(headers: Headers, host: str) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and localhost, and Origin with every post. Programs send neither."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != host


async def _discard(receive: Receive) -> None:
    while (await receive()).get("more_body"):
        pass
