"""A route that is spared FastAPI's checking of arguments: a fifth of what a request costs besides its image."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute


class TextRoute(APIRoute):
    """For an endpoint of the request and optional query parameters. With any that is not text, it checks as usual."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        checking = super().get_route_handler()
        parameters = self.endpoint.__annotations__.items()
        texts = {name for name, kind in parameters if kind == str | None}
        defaults = {field.name: field.default for field in self.dependant.query_params}

        async def handle(request: Request) -> Response:
            given = dict(request.query_params)
            return await (self.endpoint(request, **defaults | given) if given.keys() <= texts else checking(request))

        return handle
