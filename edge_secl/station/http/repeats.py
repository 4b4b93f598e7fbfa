"""A change that is sent again with the same `Idempotency-Key` is made once, and gets its first reply."""

import asyncio
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_secl.station.limits import MIB

MOST_REPLIES, MOST_BYTES = 1000, 2 * MIB


@dataclass
class Reply:
    messages: list[Message] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    size: int = 0


class Repeats:
    """Only a success is kept. A request that failed has changed nothing, and its repeat is a new try."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._replies: dict[tuple[str, str, bytes], Reply] = {}  # oldest first

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("idempotency-key")
        if not given or scope["method"] != "POST" or scope["path"].startswith(("/predict", "/preview", "/v2")):
            return await self._app(scope, receive, send)
        key = given, scope["path"], scope["query_string"]
        while (reply := self._replies.get(key)) and not reply.ended.is_set():
            await reply.ended.wait()
        for message in (reply or await self._first(key, scope, receive)).messages:
            await send(message)

    async def _first(self, key: tuple[str, str, bytes], scope: Scope, receive: Receive) -> Reply:
        reply = self._replies[key] = Reply(size=sum(map(len, key)))

        async def keep(message: Message) -> None:
            reply.messages.append(message)
            reply.size += len(message.get("body", b""))

        try:
            await self._app(scope, receive, keep)
        finally:
            if not (reply.messages and reply.messages[0]["status"] < 300):
                del self._replies[key]
            reply.ended.set()
        ended = [known for known, each in self._replies.items() if each.ended.is_set()]
        size = sum(self._replies[known].size for known in ended)
        while len(ended) > MOST_REPLIES or size > MOST_BYTES:
            size -= self._replies.pop(ended.pop(0)).size
        return reply
