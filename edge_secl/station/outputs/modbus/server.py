"""The connections of Modbus clients.

pymodbus decodes, checks and answers each request. Its own server is not used, since that does not say who is calling.
"""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusException
from pymodbus.framer import FramerSocket
from pymodbus.pdu import DecodePDU, ExceptionResponse, ModbusPDU

from edge_secl.errors import InputError
from edge_secl.station.outputs.modbus.access import Access
from edge_secl.station.outputs.modbus.registers import Registers, Table
from edge_secl.station.outputs.output import News, Output

CONNECTIONS = 16  # one more closes the longest silent one, since a PLC that loses power never hangs up
STRANGERS = 100  # the most refused addresses that are logged
HEADER = 6  # bytes: the transaction, the protocol, and the length of the rest
LONGEST = 254  # bytes after the header
TABLES = {
    **dict.fromkeys((1, 5, 15), Table.COILS),
    2: Table.DISCRETE_INPUTS,
    **dict.fromkeys((3, 6, 16), Table.HOLDING_REGISTERS),
    4: Table.INPUT_REGISTERS,
}
SINGLE_WRITES = (5, 6)
log = logging.getLogger(__name__)


class Server(Output):
    """While entered, it answers on a thread of its own."""

    def __init__(self, access: Access, registers: Registers) -> None:
        super().__init__()
        self._access, self._registers = access, registers
        self._framer = FramerSocket(DecodePDU(True))
        self._heard: dict[asyncio.StreamWriter, float] = {}
        self._strangers: set[str] = set()
        self._closing = asyncio.Event()

    def __enter__(self) -> "Server":
        listener = self._access.listen()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(self._serve(listener),))
        self._thread.daemon = True
        self._thread.start()
        log.info("A PLC can connect to %s by Modbus TCP.", self._access)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()

    def tell(self, news: News) -> None:
        self._registers.tell(news)

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._converse, sock=listener)
        await self._closing.wait()
        server.close()
        for writer in self._heard:
            writer.transport.abort()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            try:
                if self._admit(writer):
                    while request := await _request(reader):
                        self._heard[writer] = time.monotonic()
                        writer.write(await self._reply(request))
                        await writer.drain()
                        await asyncio.sleep(0)  # a client that sends without a pause must leave the others their turn
            finally:
                self._heard.pop(writer, None)
                writer.transport.abort()

    def _admit(self, writer: asyncio.StreamWriter) -> bool:
        connection = writer.get_extra_info("socket")
        client = connection.getpeername()[0]
        if not self._access.allows(client):
            if client not in self._strangers and len(self._strangers) < STRANGERS:
                self._strangers.add(client)
                log.warning("Modbus refused %s. If that is your PLC, add --modbus-allow %s.", client, client)
            return False
        if len(self._heard) >= CONNECTIONS:
            del self._heard[quietest := min(self._heard, key=self._heard.__getitem__)]
            quietest.transport.abort()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._heard[writer] = time.monotonic()
        return not self._closing.is_set()

    async def _reply(self, frame: bytes) -> bytes:
        unit, function = frame[HEADER : HEADER + 2]
        reply: ModbusPDU = ExceptionResponse(function, ExcCodes.ILLEGAL_FUNCTION)
        if function in TABLES:
            reply = ExceptionResponse(function, ExcCodes.ILLEGAL_VALUE)
            with suppress(ModbusException):
                if request := self._framer.handleFrame(frame, 0, 0)[1]:
                    reply = await request.datastore_update(cast(Any, _Datastore(self._registers)), unit)
        reply.dev_id, reply.transaction_id = unit, int.from_bytes(frame[:2], "big")
        return self._framer.buildFrame(reply)


async def _request(reader: asyncio.StreamReader) -> bytes | None:
    """The next request, or None if the bytes are not Modbus.

    They are not searched for a later request, or a web page's form could trigger a station on loopback.
    """
    header = await reader.readexactly(HEADER)
    protocol, length = int.from_bytes(header[2:4], "big"), int.from_bytes(header[4:], "big")
    return header + await reader.readexactly(length) if protocol == 0 and 2 <= length <= LONGEST else None


class _Datastore:
    """What pymodbus reads and writes in the course of one request."""

    def __init__(self, registers: Registers) -> None:
        self._registers = registers
        self._written: list[int] = []

    async def async_getValues(self, _: int, function: int, address: int, count: int = 1) -> list[int] | ExcCodes:
        if function in SINGLE_WRITES:  # the reply must echo the request, though the coil reads 0 already
            return self._written
        try:
            return self._registers.read(TABLES[function], address, count)
        except IndexError:
            return ExcCodes.ILLEGAL_ADDRESS

    async def async_setValues(self, _: int, function: int, address: int, values: Sequence[int]) -> ExcCodes | None:
        self._written = list(values)
        try:
            self._registers.write(TABLES[function], address, values)
        except IndexError:
            return ExcCodes.ILLEGAL_ADDRESS
        except InputError:
            return ExcCodes.ILLEGAL_VALUE
        return None
