"""HTTPS, with the user's own certificate."""

import re
import ssl
from pathlib import Path
from typing import NamedTuple

from edge_secl.errors import InputError

LARGEST_FILE = 1 << 20
# Each TLS connection has a buffer of 256 KiB, and all must fit in the memory budget's share for connections.
MOST_CONNECTIONS = 64


class Certificate(NamedTuple):
    chain: Path
    key: Path


def checked_certificate(chain: Path | None, key: Path | None) -> Certificate | None:
    """Without `key`, the certificate's file must hold it too."""
    if chain is None:
        if key:
            raise InputError("--tls-key is the key of a certificate. Give that as --tls-cert FILE.")
        return None
    chain, key_file = chain.expanduser(), (key or chain).expanduser()
    if "BEGIN CERTIFICATE" not in _text(chain, "--tls-cert"):
        raise InputError(
            f"{chain} holds no certificate in PEM form. Give --tls-cert the file with the line -----BEGIN "
            "CERTIFICATE-----. `openssl x509` converts a .der file, and `openssl pkcs12` a .pfx or .p12 file."
        )
    if not re.search("BEGIN [A-Z ]*PRIVATE KEY", _text(key_file, "--tls-key")):
        raise InputError(f"{key_file} holds no private key in PEM form. Give --tls-key the certificate's key file.")

    def password() -> str:
        raise InputError(
            f"The key in {key_file} is locked with a password, which a service cannot ask for. Write an open copy "
            "that only you can read, with `openssl pkey -in LOCKED -out OPEN`."
        )

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key_file, password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise InputError(
                f"The key in {key_file} does not belong to the first certificate in {chain}. Give the key that was "
                "made with it, and put the device's own certificate before its issuers'."
            ) from error
        why = (error.reason or "one of them is damaged").lower().replace("_", " ")
        raise InputError(f"Cannot use {chain} with the key in {key_file}: {why}. Copy or make them again.") from error
    return Certificate(chain, key_file)


def _text(path: Path, flag: str) -> str:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_FILE).decode("latin-1")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give {flag} a PEM file.") from error
