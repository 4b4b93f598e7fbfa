"""The HTTP service: its answers, its limits, who may ask, and how it follows a store."""

import gc
import http.client
import io
import json
import os
import shutil
import signal
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from served import served, served_by_command, until
from support import cli, photos

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.cli.serving import serve
from edge_secl.inference import providers
from edge_secl.inference.reloader import Reloader
from edge_secl.model.session import CPU, CUDA, Session
from edge_secl.station.http import server
from edge_secl.station.http.server import check_access
from edge_secl.store import Store
from edge_secl.store.versions import Verb


@pytest.fixture(scope="module")
def client(learned):
    with served(learned, body=2**20, pixels=500 * 500) as (client, _):
        yield client


@pytest.fixture(scope="module")
def lamp(tasks):
    return photos(tasks["lamps"])[0].read_bytes()


def png(side):
    file = io.BytesIO()
    Image.effect_noise((side, side), 100).save(file, "PNG")
    return file.getvalue()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@contextmanager
def stalled(service):
    """The one worker is busy, so requests pile up behind it."""
    go = threading.Event()
    service.workers._pool.submit(go.wait, 30)
    try:
        yield
    finally:
        go.set()


def test_the_command_answers_as_predict_does_without_torch_and_ends_cleanly(learned, tasks, lamp):
    expected = json.loads(cli("predict", photos(tasks["lamps"])[0], "--store", learned, "--json").stdout)
    environment = os.environ | {"EDGE_SECL_TOKEN": "sesame"}
    with served_by_command("--model", learned / "model.onnx", env=environment) as (client, process):
        token = {"Authorization": "Bearer sesame"}
        assert client.post("/predict", content=lamp).status_code == 401
        served = client.post("/predict", content=lamp, headers=token).json()
        assert served == expected | {"path": None, "novelty": pytest.approx(expected["novelty"], abs=1e-5)}
        assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()

        with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)) as unfinished:
            unfinished.request("POST", "/predict", lamp[:100], token | {"Content-Length": str(len(lamp))})
            client.get("/healthz")  # by its answer, the server has read the first half too
            process.send_signal(signal.SIGTERM)
            until(lambda: not listening(client.base_url.port))
            unfinished.send(lamp[100:])
            assert json.load(unfinished.getresponse())["label"] == expected["label"]
        assert process.wait(30) == 0


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_body_and_a_form_give_the_named_tasks_answer(client, learned, lamp):
    expected = asdict(Predictor(learned, threads=1).predict(lamp, "fasteners"))
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    assert client.post("/predict?task=fasteners", content=lamp, headers=as_curl).json() == expected | {"path": None}
    form = client.post("/predict", files={"any": ("é.jpg", lamp)}, data={"task": "fasteners"})
    assert form.json() == expected | {"path": "é.jpg"}
    listed = client.get("/tasks").json()
    assert [(task["name"], task["classes"][0]) for task in listed["tasks"]] == [
        ("lamps", "amber"),
        ("fasteners", "bolt"),
    ]
    assert (listed["version"], listed["provider"], listed["views"][0]["routes"]) == (2, CPU[0], True)
    assert client.post("/predict?task=&region=&heatmap=", content=lamp).status_code == 200


def test_each_mistake_has_its_status_and_a_reason(client, lamp):
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    mistakes = [
        (400, "image", {"content": b"words"}),
        (400, "image", {"content": lamp[:200]}),
        (400, "no image", {}),
        (400, "", {"content": b"not a form", "headers": form}),
        (400, "files", {"files": [("a", lamp), ("b", lamp)]}),
        (400, "`heatmap`", {"content": lamp, "params": {"heatmap": "perhaps"}}),
        (404, "lamps, fasteners", {"content": lamp, "params": {"task": "gears"}}),
        (413, "501", {"content": png(501)}),
        (413, "--max-body", {"content": bytes(2**20 + 1)}),
        (413, "--max-body", {"content": iter([bytes(2**19)] * 3)}),
        (413, "--max-body", {"content": bytes(2**24), "headers": {"Connection": "close"}}),
    ]
    for status, reason, request in mistakes:
        response = client.post("/predict", **request)
        assert (response.status_code, reason in response.json()["error"]) == (status, True), response.text
    assert client.post("/predict", content=png(500)).status_code == 200


def test_refused_uploads_are_freed_without_a_collection(learned):
    with served(learned) as (client, _):
        connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(12):
                connection.request("POST", "/predict", bytes(2**22))
                assert "error" in json.load(connection.getresponse())
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
            gc.enable()
            connection.close()
    assert held < 6 * 2**22


def test_a_large_body_is_refused_unsent_and_a_stalled_one_is_dropped(learned):
    with served(learned, upload_seconds=0.1) as (client, _):
        for length, status in ((10**10, 413), (100, 408)):
            with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)) as connection:
                connection.request("POST", "/predict", headers={"Content-Length": str(length)})
                assert connection.getresponse().status == status


def test_waiting_requests_are_batched_and_a_full_queue_refuses(learned, tasks, monkeypatch):
    requests = [(photos(tasks["lamps"])[i].read_bytes(), "lamps") for i in (0, 8, 16)]
    requests += [(requests[0][0], "fasteners"), (b"words", "lamps")]
    with served(learned, batch=8, queue=5) as (client, service), ThreadPoolExecutor(5) as pool:
        predictor, sizes = service.reloader.current, []
        alone = [predictor.predict(*request).probabilities for request in requests[:4]]
        run = predictor.predict_crops
        monkeypatch.setattr(predictor, "predict_crops", lambda x, task, **_: sizes.append(len(x)) or run(x, task))
        with stalled(service):
            waiting = [pool.submit(client.post, f"/predict?task={task}", content=image) for image, task in requests]
            until(lambda: service.workers.pending == 5)
            refused = client.post("/predict", content=requests[0][0])
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert client.get("/readyz").status_code == 200
        assert [w.result().json()["probabilities"] for w in waiting[:4]] == [pytest.approx(p, abs=1e-4) for p in alone]
        assert (waiting[4].result().status_code, sorted(sizes)) == (400, [1, 3])
        assert client.post("/predict", content=requests[0][0]).status_code == 200


def test_metrics_count_labels_unknowns_and_latency(learned, lamp):
    with served(learned) as (client, _):
        answers = [client.post("/predict?task=lamps", content=image).json() for image in (lamp, lamp, png(64))]
        client.post("/predict", content=b"words")
        client.get("/anything")
        families = text_string_to_metric_families(client.get("/metrics").text)
    found = {
        (s.name.removeprefix("edge_secl_"), *sorted(s.labels.values())): s.value for f in families for s in f.samples
    }
    unknown = sum(answer["unknown"] for answer in answers)
    assert found["predictions_total", "amber", "lamps"] == sum(answer["label"] == "amber" for answer in answers) >= 2
    assert found["unknown_total", "lamps"] == unknown >= 1
    assert found["unknown_rate", "lamps"] == unknown / 3
    assert found["requests_total", "/predict", "400"] == found["requests_total", "404", "other"] == 1
    assert found["request_seconds_count", "/predict"] == 4


def test_another_address_needs_a_token_or_a_waiver(learned, monkeypatch):
    monkeypatch.delenv("EDGE_SECL_TOKEN", raising=False)
    monkeypatch.setattr(server, "listen", lambda *_: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="needs a token"):
        serve(host="0.0.0.0", store=learned)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example"):
        with pytest.raises(InputError, match="--no-token"):
            check_access(host, None, False)
        check_access(host, "sesame", False)
        check_access(host, None, True)
    for token in ("", "two words", "é"):
        with pytest.raises(InputError, match="ASCII"):
            check_access("127.0.0.1", token, False)


def test_a_token_guards_all_that_tells_of_the_model(learned):
    with served(learned, token="sesame") as (client, _):
        for path in ("/tasks", "/metrics", "/v2/models/edge_secl"):
            given = ("", "Bearer", "Bearer sesam", "sesame", "Bearer sesame")
            statuses = [client.get(path, headers={"Authorization": text}).status_code for text in given]
            assert statuses == [401, 401, 401, 401, 200]
        for path in ("/", "/page/page.js", "/docs", "/openapi.json", "/healthz", "/v2/health/ready"):
            assert client.get(path).status_code == 200


def test_other_sites_in_a_browser_are_refused(client, lamp):
    def status(headers):
        return client.post("/predict", content=lamp, headers=headers).status_code

    assert status({"Origin": "http://other.example"}) == status({"Origin": "null"}) == 403
    assert status({"Sec-Fetch-Site": "same-site"}) == status({"Host": "rebound.example:8000"}) == 403
    assert status({"Origin": str(client.base_url).rstrip("/")}) == status({"Host": "[::1]:8000"}) == 200


def test_a_port_in_use_is_explained(client, learned):
    assert "in use" in cli("serve", "--store", learned, "--port", client.base_url.port, code=2).stderr


def test_a_provider_that_is_listed_but_does_not_load_is_not_believed(monkeypatch):
    real = providers.Session
    monkeypatch.setattr(providers.onnxruntime, "get_available_providers", lambda: list(CUDA))
    monkeypatch.setattr(providers, "Session", lambda graph, providers: real(graph))
    assert providers.choose_providers("auto") == CPU
    for choice, reason in (("cuda", "does not load"), ("tensorrt", "does not have it")):
        with pytest.raises(InputError, match=reason):
            providers.choose_providers(choice)


def test_changes_are_served_with_no_request_lost_and_other_tasks_unmoved(store, lamp):
    done, answers = threading.Event(), []
    with served(store) as (client, service), ThreadPoolExecutor(2) as pool:

        def load():
            while not done.wait(0.005):
                answers.append(client.post("/predict?task=lamps", content=lamp).raise_for_status().json())

        first, loads = service.reloader.current, [pool.submit(load) for _ in range(2)]
        try:
            for restored, status in ((1, 404), (2, 200), (1, 404)):
                version = edge_secl.rollback(restored, store)["version"]
                until(lambda version=version: any(answer["version"] == version for answer in answers))
                assert client.post("/predict?task=fasteners", content=lamp).status_code == status
        finally:
            done.set()
        assert [finished.exception() for finished in loads] == [None, None]
        assert all(answer["probabilities"] == answers[0]["probabilities"] for answer in answers)
        assert service.reloader.current.first.trunk is first.first.trunk

        edge_secl.forget("lamps", store)
        until(lambda: client.get("/readyz").status_code == 503)
        assert (client.post("/predict", content=lamp).status_code, client.get("/tasks").json()["tasks"]) == (503, [])


def test_a_session_is_not_reused_once_a_weight_under_it_changes(store, lamp):
    earlier, target = Predictor(store).warm(), Store(store)
    first, *rest = (model := target.load()).layers
    nudged = replace(model, layers=(replace(first, bias=np.asarray(first.bias) + 0.5), *rest))
    with target.writing():
        target.commit(target.contents().with_model(nudged), Verb.REPLACE, "lamps")
    later = Predictor(store).warm(earlier).predict(lamp, "lamps")
    assert later == Predictor(store).predict(lamp, "lamps")
    assert later.novelty != earlier.predict(lamp, "lamps").novelty


def test_a_new_version_is_tried_without_running_its_unchanged_trunk_again(store, monkeypatch):
    earlier, run, fed = edge_secl.Predictor(store).warm(None), Session.__call__, []
    edge_secl.rename("amber", "orange", store, task="lamps")
    monkeypatch.setattr(Session, "__call__", lambda self, values: fed.append(self.inputs) or run(self, values))
    edge_secl.Predictor(store).warm(earlier)
    assert fed and not any("image" in inputs for inputs in fed)


def test_a_damaged_version_waits_until_it_is_whole(store, lamp, tmp_path):
    newer = shutil.copytree(store, tmp_path / "newer")
    edge_secl.rename("fasteners", "parts", newer)
    tensor = Store(store).load().task("fasteners").gaussian.means.path
    with served(store) as (client, _):
        flip_a_bit(tensor)
        (newer / "store.json").replace(store / "store.json")
        until(lambda: client.get("/tasks").json()["reload_error"])
        assert client.post("/predict?task=fasteners", content=lamp).json()["version"] == 2
        flip_a_bit(tensor)
        until(lambda: not client.get("/tasks").json()["reload_error"])
        assert client.post("/predict?task=parts", content=lamp).json()["version"] == 3


def test_a_damaged_lone_model_is_not_taken_up(store, lamp, tmp_path):
    lone, arriving = Path(shutil.copy(store / "model.onnx", tmp_path)), tmp_path / "arriving"
    edge_secl.rollback(None, store)
    with Reloader(lone) as reloader:
        for count, damage in enumerate((flip_a_bit, lambda path: os.truncate(path, 100_000)), 1):
            shutil.copy(store / "model.onnx", arriving)
            damage(arriving)
            arriving.replace(lone)
            until(lambda count=count: reloader.refusals == count)
            assert reloader.current.predict(lamp, "fasteners").version == 2
        shutil.copy(store / "model.onnx", lone)
        until(lambda: reloader.current.version == 3)
