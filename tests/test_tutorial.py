"""The commands of docs/tutorial.md, in order, at a small size, with a clip for the camera and a broker on loopback."""

import json
import random
import re
import shlex
import shutil

from filming import film, needs
from support import ROOT, cli

from edge_secl.data.images import synthetic
from tools.servers import Subscriber, mosquitto, wait_until


@needs("mosquitto")
def test_the_tutorial_ends_with_a_camera_publishing_verdicts(tasks, pretrained, tmp_path, monkeypatch):
    shutil.copytree(tasks["plates"] / "train", tmp_path / "photos" / "plates")
    shutil.copytree(tasks["plates"] / "test", tmp_path / "checks" / "plates")
    good, cracked = (synthetic.render("plates", label, random.Random(0)) for label in ("good", "cracked"))
    cracked.save(tmp_path / "new.jpg")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    with mosquitto(tmp_path).start() as broker, Subscriber(broker.port, "edge-secl/line1/#") as subscriber:
        ours = {
            "/dev/video0": film(tmp_path / "camera.mp4", [good] * 5 + [cracked] * 5),
            "mqtt://localhost": f"mqtt://127.0.0.1:{broker.port}",
        }
        for line in "".join(blocks).splitlines():
            program, *words = shlex.split(line)
            assert program == "edge-secl"
            small = ["--trunk", pretrained, "--size", 128, "--epochs", 2] if words[0] == "learn" else []
            cli(*(ours.get(word, word) for word in words), *small, cwd=tmp_path)
        topics = ("edge-secl/line1/plates", "edge-secl/line1/surface")
        wait_until(lambda: all(len(subscriber.texts(topic)) >= 2 for topic in topics))

    for topic in topics:
        assert [json.loads(text)["verdict"] for text in subscriber.texts(topic)] == ["pass", "fail"], topic
    assert (tmp_path / "seen.png").exists() and list((tmp_path / "maps").iterdir())
