"""MQTT topics, and the retained messages from which Home Assistant makes its sensors."""

import hashlib
import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from edge_secl.station.answers import Answer
from edge_secl.station.drift.track import Report

PREFIX = "homeassistant"
BIRTH_TOPIC = f"{PREFIX}/status"  # Home Assistant says `online` here when it starts, and has forgotten every state
RESERVED = ("None", "unknown", "unavailable")  # Home Assistant takes these for the lack of a state
LONGEST_STATE = 255  # the longest state that Home Assistant accepts


def status_topic(device: str) -> str:
    return f"edge-secl/{_level(device)}/status"


def answer_topic(device: str, answer: Answer) -> str:
    """The topic of an answer. The task is `all` where one head answers for several data sets."""
    task = "%73tatus" if answer.task == "status" else _level(answer.task or "all")
    return f"edge-secl/{_level(device)}/{task}" + (f"/{_level(answer.region)}" if answer.region else "")


def control_topic(device: str, name: str) -> str:
    return f"edge-secl-control/{_level(device)}/{name}"


def drift_topic(device: str, report: Report) -> str:
    region = f"/{_level(report.region)}" if report.region else ""
    return control_topic(device, f"drift/{_level(report.task)}{region}")


def sensors(device: str, answer: Answer) -> dict[str, str]:
    """The retained messages, by topic, that define an answer's sensors and give their state.

    No user's name goes into a template, so Home Assistant never runs one. The state is retained on a topic of its own,
    since Home Assistant subscribes only some time after it hears of a sensor.
    """
    topic, title = answer_topic(device, answer), " ".join(filter(None, (answer.task or "label", answer.region)))
    identity = _identity(topic)
    state_topic = f"{PREFIX}/edge-secl/{identity}/state"
    shared = {
        "state_topic": state_topic,
        "device": {"identifiers": [_identity(f"edge-secl/{device}")], "name": device, "model": "edge-secl"},
        "availability_mode": "all",
        "availability": [
            {"topic": status_topic(device)},
            {
                "topic": _current_topic(device),
                "value_template": f"{{{{ 'online' if '{identity}' in value_json else 'offline' }}}}",
            },
        ],
    }
    kinds = {
        "sensor": {
            "name": title,
            "unique_id": identity,
            "value_template": "{{ value_json.state }}",
        }
    }
    if answer.verdict and not answer.error:  # the task has a pass mark
        kinds["binary_sensor"] = {
            "name": f"{title} fails",
            "unique_id": f"{identity}_fails",
            "device_class": "problem",
            "value_template": "{{ 'ON' if value_json.verdict == 'fail' else 'OFF' }}",
        }
    label = f'"{answer.label}"' if answer.label in RESERVED else answer.finding[:LONGEST_STATE]
    state = {"state": "error" if answer.error else "unknown" if answer.unknown else label, "verdict": answer.verdict}
    configurations = {f"{PREFIX}/{kind}/{identity}/config": json.dumps(own | shared) for kind, own in kinds.items()}
    counts = {}
    for name, count in getattr(answer, "counts", {}).items():
        counts[key := _identity(name)] = count
        own = {
            "name": f"{title} {name}",
            "unique_id": f"{identity}_{key}",
            "state_class": "measurement",
            "value_template": f"{{{{ value_json.get('counts', {{}}).get('{key}') }}}}",
        }
        configurations[f"{PREFIX}/sensor/{identity}_{key}/config"] = json.dumps(own | shared)
    return configurations | {state_topic: json.dumps(state | ({"counts": counts} if counts else {}))}


def current(device: str, topics: Iterable[str]) -> dict[str, str]:
    """The message that lists the sensors with a current answer. Any other sensor shows as unavailable."""
    return {_current_topic(device): json.dumps(sorted(map(_identity, topics)))}


def _current_topic(device: str) -> str:
    return f"{PREFIX}/edge-secl/{_identity(device)}/current"


def _level(name: str) -> str:
    """A name as one level of a topic: separators, wildcards and what brokers refuse are written as in a URL."""
    return "".join(quote(c, safe="") if c in "/+#%" or not c.isprintable() else c for c in name)


def _identity(name: str) -> str:
    """A name in the few characters that discovery allows. A hash keeps apart names that would become the same."""
    return "_".join([*re.findall("[a-z0-9]+", name.lower()[:80]), hashlib.sha256(name.encode()).hexdigest()[:8]])
