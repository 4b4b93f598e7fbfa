"""`serve --tls-cert`."""

import ssl

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from served import served_by_command

from edge_secl import InputError
from edge_secl.station.http.tls import checked_certificate


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    own, other = (authority.issue_cert("127.0.0.1") for _ in range(2))
    certificate, key = own.cert_chain_pems[0].bytes(), own.private_key_pem.bytes()
    locked = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
    )
    contents = {
        "authority": authority.cert_pem.bytes(),
        "cert": certificate,
        "key": key,
        "both": certificate + key,
        "other": other.private_key_pem.bytes(),
        "locked": locked,
        "der": ssl.PEM_cert_to_DER_cert(certificate.decode()),
        "cut": certificate[:200],
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


def test_the_page_is_served_with_the_users_certificate(files, learned):
    with served_by_command("--store", learned, "--tls-cert", files / "cert", "--tls-key", files / "key") as (client, _):
        trusting = ssl.create_default_context(cafile=files / "authority")
        with pytest.raises(httpx.TransportError):
            httpx.get(client.base_url.copy_with(scheme="http"), trust_env=False)
        assert client.base_url.scheme == "https"
        assert "<title>edge-secl" in httpx.get(client.base_url, verify=trusting, trust_env=False).text
    assert checked_certificate(files / "both", None) == (files / "both",) * 2


@pytest.mark.parametrize(
    ("chain", "key", "said"),
    [
        (None, "key", "Give that as --tls-cert"),
        ("missing", "key", "Cannot read .*missing"),
        ("cert", None, "no private key"),
        ("key", "cert", "no certificate"),
        ("der", "key", "converts a .der file"),
        ("cert", "other", "does not belong"),
        ("cert", "locked", "locked with a password"),
        ("cut", "key", "Copy or make them again"),
    ],
)
def test_a_wrong_file_is_explained(files, chain, key, said):
    with pytest.raises(InputError, match=said):
        checked_certificate(chain and files / chain, key and files / key)
