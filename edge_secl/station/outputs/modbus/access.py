"""Where the Modbus server listens, and who may connect."""

import errno
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from edge_secl.errors import InputError

REMEDIES = {
    errno.EADDRINUSE: "Stop the program that has the port, or give another.",
    errno.EADDRNOTAVAIL: "HOST is this machine's address, not the PLC's. 0.0.0.0 stands for all of them.",
    errno.EACCES: "A port below 1024 needs the capability CAP_NET_BIND_SERVICE. Grant it, or use a port such as 5020.",
}


@dataclass(frozen=True)
class Access:
    host: IPv4Address | IPv6Address
    port: int
    clients: Sequence[IPv4Network | IPv6Network]  # if empty, anyone may connect, which is allowed only on loopback

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"

    def allows(self, client: str) -> bool:
        return not self.clients or any(ip_address(client) in network for network in self.clients)

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if self.host.version == 6 else socket.AF_INET
        try:
            return socket.create_server((str(self.host), self.port), family=family)
        except OSError as error:
            code = error.errno or errno.EIO
            remedy = REMEDIES.get(code, "Check --modbus.")
            raise InputError(f"Modbus cannot listen on {self}: {os.strerror(code)}. {remedy}") from error


def access_of(address: str, allowed: str | Sequence[str]) -> Access:
    """`address` is HOST:PORT. Each of `allowed` is an address or a network, or several with commas between them."""
    name, _, number = address.strip().lower().rpartition(":")
    try:
        host, port = ip_address("127.0.0.1" if name == "localhost" else name.strip("[]")), int(number)
    except ValueError:
        raise InputError(
            f"--modbus is {address!r}. Give an IP address of this machine and a port, such as 127.0.0.1:5020."
        ) from None
    if not 0 < port < 2**16:
        raise InputError(f"The port of --modbus is {port}. Give one from 1 to 65535.")
    words = (allowed if isinstance(allowed, str) else ",".join(allowed)).replace(",", " ").split()
    clients = [_network(word, host.version) for word in words]
    if not clients and not host.is_loopback:
        raise InputError(
            f"Modbus has no passwords, so anyone who can reach {address.strip()} could change the job. "
            "Name the clients that may connect, such as --modbus-allow 192.168.1.10."
        )
    return Access(host, port, clients)


def _network(word: str, version: int) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(word)
    except ValueError:
        raise InputError(
            f"--modbus-allow is {word!r}. Give a client's IP address, such as 192.168.1.10, or a whole network, "
            "such as 192.168.1.0/24."
        ) from None
    if network.version != version:
        raise InputError(
            f"--modbus is IPv{version}, so {word} could never connect. Give the client's IPv{version} address."
        )
    return network
