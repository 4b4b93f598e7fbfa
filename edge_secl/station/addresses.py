"""URLs that hold passwords."""

import re
from urllib.parse import quote, unquote

_SECRETS = (
    # Up to the last @, whatever is in between. The scheme may be mistyped or missing: errors quote such URLs too.
    re.compile(r"^(?:[^:/@]*:?/+)?[^:]*:(.*)@", re.DOTALL),
    re.compile(r"(?:pas\w*|pwd?|token|key|secret|auth\w*|[?&]p)=([^&]*)", re.IGNORECASE),
)
_LOGIN = re.compile(r"(\w+://)([^:/\[]*):(.*)@([^@]*)", re.DOTALL)
# `a:12/b@c` may be a login, or a host and port with an @ in the path. It is the host if that has a dot, or a parameter
# follows, unless an IP address stands behind the @.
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
    """It is read as percent-encoded only if an encoder could have written it: `a%40b` is, and `a%41` is not."""
    plain = unquote(typed)
    encoded = quote(plain, safe="".join(set(typed) - set("%/#?@"))).lower() == typed.lower()
    return quote(plain if encoded else typed, safe="")
