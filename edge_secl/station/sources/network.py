"""Connecting to a camera's URL, which may end in TLS options: `https://HOST/PATH#ca_file=camera.pem`."""

import errno
import re
import ssl
from urllib.parse import parse_qsl

from av.container import InputContainer

from edge_secl.data.images.video import open_container
from edge_secl.station.addresses import escaped

PROMPT = {
    "analyzeduration": "1",  # in microseconds; the default holds the first five seconds back
    "fpsprobesize": "0",
}
UNTRUSTED = (
    "no secure connection, as when its certificate is not trusted. To trust the camera's own, end the URL with "
    "#ca_file=CERTIFICATE.pem, and add &verifyhost=NAME if that is made out to another name"
)


def connect(url: str, timeout: float, options: dict[str, str], form: str | None = None) -> InputContainer:
    address, *ending = re.split("#(?=(?:ca_file|verifyhost|tls_verify)=)", url, maxsplit=1)
    if secure := address.startswith(("https:", "rtsps:")):
        # FFmpeg checks nothing before release 9, and PyAV's build does not know where this system's authorities are.
        authorities = ssl.get_default_verify_paths().cafile
        options = options | {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
        options |= parse_qsl("".join(ending))
    try:
        return open_container(escaped(address), format=form, container_options=PROMPT | options, timeout=timeout)
    except OSError as error:
        if secure and error.errno == errno.EIO:  # all that FFmpeg says of a certificate
            raise OSError(errno.EIO, UNTRUSTED) from error
        raise
