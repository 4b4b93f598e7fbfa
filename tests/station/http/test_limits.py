"""The service under load that it did not choose: memory, large uploads, many tasks, idle connections."""

import http.client
import json
import resource
import shutil
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
from served import served, served_by_command, until
from support import cli, photos, seen_by

import edge_secl
from edge_secl import Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.station import budget as budgets
from edge_secl.station.budget import Budget
from edge_secl.station.http import protocol
from edge_secl.station.limits import MIB, Limits
from tools.benchmarks.service_memory import INFER, picture, post, tensor
from tools.measure import high_water_mib


@pytest.fixture(scope="module")
def lamp(tasks):
    return photos(tasks["lamps"])[0].read_bytes()


def test_the_command_keeps_to_a_tight_budget_and_to_few_files(learned, lamp, tmp_path):
    refusal = cli("serve", "--store", learned, "--port", 0, "--memory-budget", "50MiB", code=3).stderr
    budget = int(refusal.partition("--memory-budget")[2].partition("MiB")[0]) + 70
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    words, log = ("--store", learned, "--memory-budget", f"{budget}MiB"), tmp_path / "log"
    with log.open("w") as errors, served_by_command(*words, stderr=errors, preexec_fn=few_files) as (client, process):
        port, upload = client.base_url.port, picture(2400, 1600, "BMP")
        with ThreadPoolExecutor(16) as pool:
            assert {status for status, _ in pool.map(partial(post, port, "/predict"), [upload] * 16)} == {200}
        status, answer = post(port, "/predict", picture(7000, 6000, "PNG"))
        assert status == 413 and "--memory-budget" in answer["error"]

        with ExitStack() as sockets:
            for i in range(500):
                opened = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                opened.sendall((b"", b"POST /predict HTTP/1.1\r\n", b"nonsense\r\n\r\n")[i % 3])
            assert post(port, "/predict", lamp)[0] == 200
        assert high_water_mib(process.pid) <= budget
    assert len(log.read_text().splitlines()) <= 2


@pytest.mark.parametrize(
    ("data", "valid"),
    [
        (json.dumps([[[[7, 8, 255]] * 48] * 48] * 40), True),
        (json.dumps(["x" * 10_000, *[0] * 30_000]), False),
        (json.dumps([[]] * 500_000), False),
        (json.dumps([{}] * 60_000), False),
    ],
    ids=["nested", "text", "lists", "objects"],
)
def test_a_tensor_in_json_takes_no_more_than_was_asked_for(data, valid):
    body = tensor((40, 48, 48, 3), data, "logits")
    tracemalloc.start()
    try:
        request, binary = protocol._parse(body, None)
        assert (protocol._pixels(request.inputs[0], binary, (48, 48, 3), 256) == (7, 8, 255)).all() and valid
    except edge_secl.InputError:
        assert not valid
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (2 * MIB if valid else protocol.PARSED_BYTES * min(len(body), protocol.MOST_JSON))


def test_an_upload_waits_unread_and_small_ones_pass_it(learned, lamp):
    with served(learned, waiting_seconds=0.2) as (client, service), ExitStack() as stalled:
        for _ in range(2):
            connection = stalled.enter_context(closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)))
            connection.request("POST", "/predict", headers={"Content-Length": str(32 * MIB)})
        until(lambda: len(service.workers.budget._bodies) == 2)
        large = lamp + bytes(2 * MIB)
        refused = client.post("/predict", content=large)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert client.post("/predict", content=lamp + bytes(MIB // 2)).status_code == 200
        stalled.close()
        until(lambda: not service.workers.budget._bodies)
        assert client.post("/predict", content=iter([large[:MIB], large[MIB:]])).status_code == 200
        assert service.workers.budget._promised == 0


def test_a_silent_connection_is_closed_and_so_is_an_endless_header(learned, lamp):
    with served(learned, idle_seconds=0.5) as (client, _):
        address = ("127.0.0.1", client.base_url.port)
        with socket.create_connection(address, timeout=30) as silent:
            assert silent.recv(1) == b""
        with socket.create_connection(address, timeout=30) as endless:
            endless.sendall(b"GET / HTTP/1.1\r\nLong: ".ljust(2**16 + 1, b"x"))
            assert b" 400 " in endless.recv(100)


def test_past_the_limit_the_idlest_connection_gives_way_and_an_upload_does_not(learned, lamp):
    with served(learned, connections=3) as (client, service), ExitStack() as sockets:
        port, large = client.base_url.port, lamp + bytes(MIB)
        upload = sockets.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)))
        upload.request("POST", "/predict", large[:100], {"Content-Length": str(len(large))})
        until(lambda: service.workers.budget._bodies)
        idle = [sockets.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30)) for _ in range(3)]
        assert idle[0].recv(1) == b""
        upload.send(large[100:])
        assert upload.getresponse().status == 200
        idle[1].sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b" 200 " in idle[1].recv(100)


def test_a_client_that_offers_http2_is_answered(discerning, lamp):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    with served(discerning) as (client, _):
        assert [client.post("/predict", content=lamp, headers=offer).status_code for _ in range(2)] == [200, 200]
        unknown = client.post(INFER, content=tensor((1, 48, 48, 3), json.dumps([0] * 6912), "unknown"), headers=offer)
        assert unknown.json()["outputs"][0]["data"] == [True]


@pytest.mark.parametrize("lone", [False, True])
def test_tasks_that_were_dropped_from_memory_answer_the_same(store, lamp, tmp_path, monkeypatch, lone):
    expected = {task: Predictor(store, threads=1).predict(lamp, task) for task in ("lamps", "fasteners", None)}
    monkeypatch.setattr(budgets, "KEPT_SHARE", 0)
    path, budget = shutil.copy(store / "model.onnx", tmp_path) if lone else store, Budget(Limits(memory=2**40))
    predictor = Reloader(path, budget, threads=1).current
    edge_secl.rollback(None, store)
    (store / "model.onnx").replace(tmp_path / "model.onnx")
    for task in (*expected, *expected):
        assert predictor.predict(lamp, task) == expected[task]
        assert sum(not slot.routes for slot in budget._droppable()) == 1


def test_images_side_by_side_get_the_answer_that_one_alone_gets(learned, lamp):
    predictor = Reloader(learned, Budget(Limits(memory=2**40)), threads=2).current
    view, pixels = predictor.first, seen_by(predictor, lamp)[None]
    alone, crowded = view.shared(pixels), view.shared(pixels, crowded=True)
    assert view.sessions._narrow.session is not None
    assert all(np.array_equal(alone[name], crowded[name]) for name in alone)
