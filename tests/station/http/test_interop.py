"""Other people's tools: `tritonclient` against the service, and what `export` writes."""

import importlib.util
import json
import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from google.protobuf import text_format
from served import served
from support import answers, cli, photos, pixels, snapshot
from tritonclient.utils import InferenceServerException

from edge_secl import InputError
from edge_secl.api.exporting import export
from edge_secl.store import Store


@pytest.fixture(scope="module")
def client(learned):
    with served(learned, batch=2, images=5) as (client, _):
        yield client


@pytest.fixture
def remote(client):
    with closing(triton.InferenceServerClient(f"127.0.0.1:{client.base_url.port}")) as remote:
        yield remote


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_what_the_onnx_file_gives(remote, learned, tasks, binary):
    images = pixels(tasks["fasteners"])[::5]
    session = onnxruntime.InferenceSession(learned / "model.onnx")
    expected = dict(zip((o.name for o in session.get_outputs()), session.run(None, {"image": images}), strict=True))
    tensor = triton.InferInput("image", images.shape, "UINT8").set_data_from_numpy(images, binary_data=binary)

    everything = remote.infer("edge_secl", [tensor], request_id="é")
    for name, values in expected.items():
        assert everything.as_numpy(name).dtype == values.dtype
        np.testing.assert_allclose(everything.as_numpy(name), values, rtol=1e-4, atol=1e-4)
    assert (everything.get_response()["id"], everything.get_response()["model_version"]) == ("é", "2")

    wanted = [triton.InferRequestedOutput("unknown", not binary), triton.InferRequestedOutput("logits_lamps", binary)]
    some = remote.infer("edge_secl", [tensor], "2", wanted)
    assert ["data" in output for output in some.get_response()["outputs"]] == [binary, not binary]
    for name in ("unknown", "logits_lamps"):
        np.testing.assert_array_equal(some.as_numpy(name), everything.as_numpy(name))


def test_tritonclient_reads_health_and_metadata(remote):
    assert remote.is_server_live() and remote.is_server_ready() and remote.is_model_ready("edge_secl", "2")
    assert not remote.is_model_ready("edge_secl", "1") and not remote.is_model_ready("other")
    assert "binary_tensor_data" in remote.get_server_metadata()["extensions"]
    metadata = remote.get_model_metadata("edge_secl")
    assert metadata["inputs"] == [{"name": "image", "datatype": "UINT8", "shape": [-1, 48, 48, 3]}]
    assert {"name": "logits_lamps", "datatype": "FP32", "shape": [-1, 3]} in metadata["outputs"]
    with pytest.raises(InferenceServerException, match="edge_secl"):
        remote.get_model_metadata("other")


def test_a_malformed_inference_is_refused_with_a_reason(client):
    count = 48 * 48 * 3

    def request(outputs=None, **changes):
        image = {"name": "image", "datatype": "UINT8", "shape": [1, 48, 48, 3], "data": [0] * count}
        return json.dumps({"inputs": [image | changes], "outputs": outputs}).encode()

    def status(body, length=None):
        headers = {} if length is None else {"Inference-Header-Content-Length": str(length)}
        response = client.post("/v2/models/edge_secl/infer", content=body, headers=headers)
        assert ("error" in response.json()) == (response.status_code != 200)
        return response.status_code

    binary = request(parameters={"binary_data_size": count}, data=None)
    assert status(request()) == status(binary + bytes(count), len(binary)) == 200
    assert status(request(shape=[6, 48, 48, 3])) == 413
    wrong = [b"", b"[]", b"{}", b"\xff", request([{"name": "pooled"}]), request(datatype="FP32"), request(name="x")]
    wrong += [request(shape=shape) for shape in ([], [0, 48, 48, 3], [-1, 48, 48, 3], [1, 3, 48, 48])]
    wrong += [request(data=data) for data in (None, [0], [256] * count, [0.5] * count, [[0], [0, 0]], ["0"] * count)]
    assert {status(body) for body in wrong} == {400}
    assert {status(binary + bytes(count - 1), length) for length in (len(binary), -1, 10**9, "x")} == {400}


def test_an_exported_task_is_a_model_of_its_own(learned, tasks, tmp_path):
    file = tmp_path / "new" / "one.onnx"
    result = json.loads(cli("export", "--store", learned, "--task", "fasteners", "-o", file, "--json").stdout)
    onnx.checker.check_model(file, full_check=True)
    assert [name for name in result["outputs"] if name.startswith("logits")] == ["logits_fasteners"]
    assert result["bytes"] < (learned / "model.onnx").stat().st_size
    expected = answers(learned, tasks["fasteners"], "fasteners")
    assert answers(file, tasks["fasteners"], None) == expected
    with served(file) as (client, _):
        answer = client.post("/predict", content=photos(tasks["fasteners"])[0].read_bytes()).json()
    assert (answer["task"], answer["probabilities"]) == ("fasteners", pytest.approx(expected[0]))


def test_a_task_over_a_cnn_is_exported_with_the_blocks_that_it_reads(learn, tasks, tmp_path):
    pytest.importorskip("torch")
    store = Store(tmp_path / "store")
    for name in ("lamps", "gears"):
        learn(tasks[name], store.path, trunk="cnn-small", size=32, epochs=2)
    for name in ("lamps", "gears"):
        export(store, name, tmp_path / "one.onnx", triton=False)
        assert answers(tmp_path / "one.onnx", tasks[name], None) == answers(store.path, tasks[name], name)


@pytest.mark.parametrize(("task", "name"), [(None, "edge_secl"), ("lamps", "edge_secl_lamps")])
def test_a_triton_repository_parses_and_matches_its_graph(learned, tmp_path, task, name):
    export(Store(learned), task, tmp_path, triton=True)
    # Triton's own schema, read by path: importing its package would need grpc.
    schema = runpy.run_path(Path(importlib.util.find_spec("tritonclient").origin).parent / "grpc/model_config_pb2.py")
    config = text_format.Parse((tmp_path / name / "config.pbtxt").read_text(), schema["ModelConfig"]())
    session = onnxruntime.InferenceSession(tmp_path / name / "2" / "model.onnx")
    assert config.name == name and config.max_batch_size > 0
    declared = [
        (t.name, list(t.reshape.shape if t.HasField("reshape") else t.dims)) for t in (*config.input, *config.output)
    ]
    assert declared == [(value.name, value.shape[1:]) for value in (*session.get_inputs(), *session.get_outputs())]


def test_export_refuses_what_it_cannot_do_and_spares_the_store(store, tmp_path):
    before = snapshot(store)
    for task, output, reason in (
        (None, tmp_path / "x.onnx", "--task"),
        ("gears", tmp_path / "x.onnx", "no task"),
        ("lamps", store / "model.onnx", "of the store"),
        ("lamps", tmp_path, "folder"),
        ("lamps", store / "store.json" / "x.onnx", "Cannot write"),
    ):
        with pytest.raises(InputError, match=reason):
            export(Store(store), task, output, triton=False)
    assert snapshot(store) == before
