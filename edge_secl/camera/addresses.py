"""URLs that hold passwords."""

import re
from urllib.parse import quote, unquote

_SECRETS = (
    # Up to the last @, whatever is in between. The scheme may be mistyped or missing: errors quote such URLs too.
    re.compile(r"^(?:[^:/@]*:?/+)?[^:]*:(.*)@", re.DOTALL),
    re.compile(r"(?:pas\w*|pwd?|token|key|secret|auth\w*|[?&]p)=([^&]*)", re.IGNORECASE),
)
_LOGIN = re.compile(r"(\w+://)([^:/\[]*):(?!\d+[/?])(.*)@([^@]*)", re.DOTALL)  # not `host:554/path@x`


def shown(url: str) -> str:
    """The URL without its password, which may stand before the host or be a parameter."""
    hidden = {i for secret in _SECRETS for found in secret.finditer(url) for i in range(*found.span(1))}
    return re.sub("\0+", "***", "".join("\0" if i in hidden else letter for i, letter in enumerate(url)))


def escaped(url: str) -> str:
    """The URL as parsers need it, though its password was typed with a bare /, #, ? or @."""
    if not (found := _LOGIN.fullmatch(url)):
        return url
    scheme, user, password, rest = found.groups()
    return f"{scheme}{quote(unquote(user), safe='')}:{quote(unquote(password), safe='')}@{rest}"
