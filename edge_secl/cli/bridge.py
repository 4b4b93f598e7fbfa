"""Commands for the bridge."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
