"""Hides and escapes the passwords in URLs."""

import re
from urllib.parse import quote, unquote

_SECRETS = (
    # The password runs up to the last @. The scheme may be mistyped or missing, since errors quote such URLs too.
    re.compile(r"^(?:[^:/@]*:?/+)?[^:]*:(.*)@", re.DOTALL),
    re.compile(r"(?:pas\w*|pwd?|token|key|secret|auth\w*|[?&]p)=([^&]*)", re.IGNORECASE),
)
_LOGIN = re.compile(r"(\w+://)([^:/\[]*):(.*)@([^@]*)", re.DOTALL)
# In `a:12/b@c`, `a:12` may be a user and password, or a host and port. It counts as a host if it has a dot or a
# parameter follows, unless an IP address comes after the @.
_NO_LOGIN = re.compile(r"\w+://(?:(?:[^:/]*\.[^:/]*|localhost):\d+[/?]|[^:/]*:\d+(?:/.*)?\?\w+=)(?!.*@(?:\d+\.){3}\d)")


def shown(url: str) -> str:
    """The URL without its password, which may stand before the host or be a parameter."""
    hidden = {i for secret in _SECRETS for found in secret.finditer(url) for i in range(*found.span(1))}
    return re.sub("\0+", "***", "".join("\0" if i in hidden else letter for i, letter in enumerate(url)))


def escaped(url: str) -> str:
    """The URL as parsers need it, though its password was typed with a bare /, #, ?, @ or %."""
    if _NO_LOGIN.match(url) or not (found := _LOGIN.fullmatch(url)):
        return url
    scheme, user, password, rest = found.groups()
    return f"{scheme}{_quoted(user)}:{_quoted(password)}@{rest}"


def _quoted(typed: str) -> str:
    """Percent-encode what was typed, unless an encoder could have written it already: `a%40b` could, `a%41` not."""
    plain = unquote(typed)
    encoded = quote(plain, safe="".join(set(typed) - set("%/#?@"))).lower() == typed.lower()
    return quote(plain if encoded else typed, safe="")
