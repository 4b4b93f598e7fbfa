"""Commands for the service."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
