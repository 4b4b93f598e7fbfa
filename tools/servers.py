"""A real broker and real cameras on loopback, which tests and benchmarks kill, freeze and start again."""

import json
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], Any], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"it did not happen within {seconds} s")
        time.sleep(0.02)


class Server:
    """The first command listens on `port`; any others are started once it does. Leaving kills them all."""

    def __init__(self, port: int, *commands: Sequence[object]) -> None:
        self.port, self._commands = port, [[str(word) for word in command] for command in commands]
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> "Server":
        for command in self._commands:
            quiet = subprocess.DEVNULL
            self._processes.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
            wait_until(self._listens)
        return self

    def kill(self) -> None:
        while self._processes:
            process = self._processes.pop(0)
            process.kill()
            process.wait()

    def freeze(self) -> None:
        """Its sockets stay open, and new connections are still accepted."""
        for process in self._processes:
            process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        for process in self._processes:
            process.send_signal(signal.SIGCONT)

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


def mosquitto(folder: Path, login: tuple[str, str] | None = None, certificate: Path | None = None) -> Server:
    """`certificate` is a PEM file with its key."""
    port = free_port()
    # Started as root, it would change to a user who cannot read the folder.
    lines = ["user root", f"listener {port} {HOST}", f"allow_anonymous {'false' if login else 'true'}"]
    if login:
        subprocess.run(["mosquitto_passwd", "-b", "-c", folder / "passwords", *login], check=True)
        lines.append(f"password_file {folder / 'passwords'}")
    if certificate:
        lines += [f"certfile {certificate}", f"keyfile {certificate}"]
    (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
    return Server(port, ["mosquitto", "-c", folder / "mosquitto.conf"])


def rtsp_camera(
    folder: Path,
    video: Path,
    login: tuple[str, str] | None = None,
    speed: float = 1,
    tls: tuple[int, Path] | None = None,
) -> Server:
    """MediaMTX, to which FFmpeg plays `video` over and over, at the path /camera.

    `tls` is a second port, for rtsps://, and a PEM file with its key.
    """
    port = free_port()
    reader = {"user": login[0], "pass": login[1]} if login else {"user": "any"}
    settings = {
        "rtspAddress": f"{HOST}:{port}",
        "rtspTransports": ["tcp"],
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {**reader, "permissions": [{"action": "read"}]},
        ],
        "paths": {"camera": {}},
    }
    if tls:
        settings |= {"rtspEncryption": "optional", "rtspsAddress": f"{HOST}:{tls[0]}"}
        settings |= dict.fromkeys(("rtspServerCert", "rtspServerKey"), str(tls[1]))
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    play = ["ffmpeg", "-readrate", speed, "-stream_loop", "-1", "-i", video, "-c", "copy", "-rtsp_transport", "tcp"]
    return Server(port, ["mediamtx", folder / "mediamtx.yml"], [*play, "-f", "rtsp", f"rtsp://{HOST}:{port}/camera"])


class Message(NamedTuple):
    topic: str
    text: str
    retained: bool
    arrived: float  # Unix time


class Subscriber:
    """Hears a broker's messages, and connects again at once after it has been away."""

    def __init__(self, port: int, topic: str = "#", login: tuple[str, str] | None = None, ca: Path | None = None):
        self.messages: list[Message] = []
        self.subscriptions = 0
        self.client = Client(CallbackAPIVersion.VERSION2)
        if login:
            self.client.username_pw_set(*login)
        if ca:
            self.client.tls_set(str(ca))
        self._topic, self.client.on_connect = topic, self._connected
        self.client.on_subscribe, self.client.on_message = self._subscribed, self._heard
        self.client.reconnect_delay_set(0.05, 0.05)  # type: ignore[arg-type]
        self.client.connect_async(HOST, port)

    def __enter__(self) -> "Subscriber":
        self.client.loop_start()
        wait_until(lambda: self.subscriptions)
        return self

    def __exit__(self, *_: object) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def texts(self, topic: str) -> list[str]:
        return [message.text for message in self.messages if message.topic == topic]

    def last(self, topic: str) -> str | None:
        return next((message.text for message in reversed(self.messages) if message.topic == topic), None)

    def _connected(self, *_: Any) -> None:
        self.client.subscribe(self._topic)

    def _subscribed(self, *_: Any) -> None:
        self.subscriptions += 1

    def _heard(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self.messages.append(Message(message.topic, message.payload.decode(), message.retain, time.time()))
