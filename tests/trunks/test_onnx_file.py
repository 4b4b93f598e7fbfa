"""`--trunk FILE.onnx`, on small networks that torch exports."""

import json
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import parser
from support import answers, cli, photos, pixels
from torch import nn

from edge_secl import Predictor
from edge_secl.errors import InputError
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import PIXEL_MEAN, PIXEL_STD, POOLED
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.trunks import catalog

MAPS = [f"/{i}/Relu_output_0" for i in (1, 3, 5, 7)]


def convolutions(channels=3):
    torch.manual_seed(0)
    widths = ((channels, 8), (8, 12), (12, 16), (16, 24))
    layers = [part for inputs, outputs in widths for part in (nn.Conv2d(inputs, outputs, 3, 2, 1), nn.ReLU())]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10))


class Transformer(nn.Module):
    """Exported, it takes one image of one size."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.first = nn.Conv2d(3, 16, 8, 8), nn.Parameter(torch.randn(1, 1, 16))
        self.mixes = nn.ModuleList(nn.Linear(16, 48) for _ in range(3))

    def forward(self, images):
        x = torch.cat([self.first, self.embed(images).reshape(1, 16, 36).transpose(1, 2)], 1)
        for mix in self.mixes:
            query, key, value = mix(x).split(16, 2)
            x = x + (query @ key.transpose(1, 2) / 4).softmax(2) @ value
        return x[:, 0]


class ChannelsLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.forward = scale


def exported(network, path, shape=(1, 3, 48, 48), opset=17):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"opset_version": opset, "dynamo": False}
        if torch.__version__ < "2.5":
            options = {"opset_version": min(opset, 19)}
        torch.onnx.export(network.eval(), (torch.zeros(shape),), path, **options)
    return path


def trunk_of(path, size=None, **options):
    return catalog.new_model(str(path), size, "secl", True, Settings(**options))


def features(model, images):
    return Session(layer_graph(model).cut(["image"], [POOLED]))({"image": images})[POOLED]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return exported(convolutions(), tmp_path_factory.mktemp("onnx") / "net.onnx")


@pytest.mark.parametrize("form", ["plain", "opset 11", "opset 20", "weights apart", "grey", "channels last"])
def test_its_features_are_those_of_the_users_network(form, tmp_path):
    network, path = convolutions(1 if form == "grey" else 3), tmp_path / "net.onnx"
    if form == "channels last":
        exported(nn.Sequential(ChannelsLast(), network), path, (1, 48, 48, 3))
    else:
        opset = int(form[-2:]) if form.startswith("opset") else 17
        exported(network, path, (1, network[0].in_channels, 48, 48), opset)
    if form == "weights apart":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.onnx.data")
    model = trunk_of(path, "64x40")

    images = np.random.default_rng(0).integers(0, 256, (3, 40, 64, 3), np.uint8)
    planes = torch.from_numpy((images - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)
    planes = planes.mean(1, keepdim=True) if form == "grey" else planes
    expected = torch.cat([network[:end](planes).mean((2, 3)) for end in (2, 4, 6, 8)], 1).sqrt()
    np.testing.assert_allclose(features(model, images), expected.detach(), atol=1e-3)


def test_options_set_the_outputs_and_the_normalisation(net):
    model = trunk_of(net, trunk_outputs=f"{MAPS[1]}, {MAPS[0]}", trunk_mean="0.5", trunk_std=(0.5, 0.25, 1))
    images = np.random.default_rng(0).integers(0, 256, (2, 48, 48, 3), np.uint8)
    planes = torch.from_numpy((images / 255 - 0.5) / (0.5, 0.25, 1)).float().permute(0, 3, 1, 2)
    expected = torch.cat([convolutions()[:end](planes).mean((2, 3)) for end in (2, 4)], 1).sqrt()
    np.testing.assert_allclose(features(model, images), expected.detach(), atol=1e-3)


MEAN, STD = (torch.from_numpy(x / 255).reshape(3, 1, 1) for x in (PIXEL_MEAN, PIXEL_STD))


@pytest.mark.parametrize(
    ("scale", "expects"),
    [
        (lambda x: x / 255, lambda x: x * 255),
        (lambda x: x / 127.5 - 1, lambda x: x * 255),
        (lambda x: (x / 255 - MEAN) / STD, lambda x: x * 255),
        (lambda x: x.flip(1) - 255 * MEAN.flip(0), lambda x: x * 255),
        (lambda x: (x - MEAN) / STD, lambda x: x),
        (lambda x: nn.functional.pad(2 * x - 1, (0, 1, 0, 1)), lambda x: x),
        (lambda x: x * STD / 0.5 + (MEAN - 0.5) / 0.5, lambda x: (x - MEAN) / STD),
    ],
    ids=["0..1", "-1..1", "EfficientNet", "Caffe", "torchvision", "TF Hub", "GoogLeNet"],
)
def test_a_network_that_scales_its_own_input_gets_the_pixels_it_expects(scale, expects, tmp_path):
    network = nn.Sequential(Scaled(scale), *convolutions())
    model = trunk_of(exported(network, tmp_path / "net.onnx"))
    images = np.random.default_rng(0).integers(0, 256, (2, 48, 48, 3), np.uint8)
    planes = expects(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    expected = torch.cat([network[:end](planes).mean((2, 3)) for end in (3, 5, 7, 9)], 1).sqrt()
    np.testing.assert_allclose(features(model, images), expected.detach(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("way", "std"), [("folded", 1 / 255), ("own statistics", 1)])
def test_unclear_scaling_is_refused_with_the_options_that_fit(way, std, tmp_path):
    network = convolutions()
    if way == "folded":
        network[0].weight.data /= 17  # as strong as a trained ResNet's that takes 0 to 255
    else:
        network = nn.Sequential(Scaled(lambda x: (x - 0.3) / 0.15), network)
    path = exported(network, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="scales its own input") as refusal:
        trunk_of(path)
    options = re.search(r"--trunk-mean (?P<trunk_mean>\S+) --trunk-std (?P<trunk_std>\S+)", str(refusal.value))
    trunk = trunk_of(path, **options.groupdict()).trunk
    assert (*trunk.mean, *trunk.std) == pytest.approx([0] * 3 + [std] * 3, rel=1e-4)


def test_the_dry_run_shows_the_outputs(net, tasks, tmp_path):
    shown = cli("learn", "--task-dir", tasks["lamps"], "--store", tmp_path / "s", "--trunk", net, "--dry-run").stdout
    assert "through net.onnx at 48 px" in shown and all(name in shown for name in MAPS) and "24 × 3 × 3" in shown


def test_the_store_keeps_its_own_copy_and_tells_two_files_of_one_name_apart(tasks, learn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, store = exported(convolutions(), tmp_path / "net.onnx", opset=20), tmp_path / "store"
    first = learn(tasks["lamps"], store, trunk="net.onnx", trunk_mean=0.5)
    assert first.head == "block" and first.validation_accuracy > 0.9
    assert [x["name"] for x in first.view["outputs"] if x["block"]] == MAPS[1:]
    before = answers(store, tasks["lamps"], "lamps")

    path.unlink()
    assert learn(tasks["gears"], store, trunk=None, head="gaussian").file == first.file
    smaller = learn(tasks["plates"], store, trunk="net.onnx", size=32, trunk_outputs=MAPS[:2], head="gaussian")
    assert smaller.file == "model-net-onnx-32.onnx" and Store(store).load("plates").trunk.mean == (0.5,) * 3

    exported(convolutions()[:6], path)
    assert learn(tasks["fasteners"], store, trunk="net.onnx", head="gaussian").file not in (first.file, smaller.file)
    assert answers(store, tasks["lamps"], "lamps") == before
    assert Predictor(store / first.file).predict(photos(tasks["lamps"])[0]).task == "lamps"


def test_a_network_for_one_image_of_one_size_still_gives_a_file_for_any_batch(tasks, learn, tmp_path):
    path, store = exported(Transformer(), tmp_path / "vit.onnx"), tmp_path / "store"
    learned = learn(tasks["lamps"], store, trunk=path, size=64, head="gaussian")
    assert any("--size 64 was rounded" in warning for warning in learned.warnings)
    assert [x["shape"] for x in learned.view["outputs"]] == [[16, 6, 6]] * 4  # the embedding, and each step

    session = onnxruntime.InferenceSession(store / "model.onnx")
    logits = session.run(["logits_lamps"], {"image": pixels(tasks["lamps"])})[0]
    classes = json.loads(session.get_modelmeta().custom_metadata_map["edge_secl"])["tasks"][0]["classes"]
    predictor = Predictor(store)
    predictor.warm()
    labels = [predictor.predict(photo).label for photo in photos(tasks["lamps"])]
    assert [classes[i] for i in logits.argmax(1)] == labels and len(set(labels)) == 3


def test_a_network_that_gives_only_a_vector_gets_the_gaussian_head(tasks, learn, tmp_path):
    torch.manual_seed(0)
    path = exported(nn.Sequential(nn.Flatten(), nn.Linear(768, 20)), tmp_path / "flat.onnx", (1, 3, 16, 16))
    learned = learn(tasks["lamps"], tmp_path / "store", trunk=path, size=16, trunk_outputs="4")
    assert learned.head == "gaussian" and any("a width and a height" in warning for warning in learned.warnings)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[1,3,32,32] a, float[1] b) => (float[] y) {y = Add(a, b)}", r"2 inputs \('a', 'b'\)"),
        ("(int64[1,128] a) => (int64[] y) {y = Abs(a)}", r"input is int64 \[1, 128\]"),
        ("(float[1,6,32,32] a) => (float[] y) {y = Abs(a)}", r"input is float \[1, 6, 32, 32\]"),
        ("(float[1,3,32,32] a) => (float[] y) {y = com.vendor.Magic(a)}", "not ONNX's own: 'com.vendor.Magic'"),
        ("(float[1,3,32,32] a) => (float[] y) {y = Magic(a)}", "onnxruntime cannot run it.*Magic"),
        ("(float[1,3,32,32] a) => (float[] y) {y = ReduceSum<keepdims=0>(a)}", "no map, tokens or vector"),
        ("(float[1,3,32,32] a) => (float[] y) {y = Log(a)}", "not finite"),
        ("(float[1,3,32,32] a) => (float[] y) {y = Sub(a, a)}", "the same for every image"),
        ("(float[1,3,32,32] a) => (float[] y) {y = RandomNormalLike(a)}", "different outputs for the same image"),
    ],
)
def test_a_graph_that_cannot_serve_is_refused_with_the_reason(graph, reason, tmp_path):
    onnx.save(parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'), tmp_path / "odd.onnx")
    with pytest.raises(InputError, match=f"odd.onnx cannot be a trunk: .*{reason}"):
        trunk_of(tmp_path / "odd.onnx")


def test_damaged_files_and_wrong_options_are_refused(net, trunk, learned, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(net.read_bytes()[:5000])
    (tmp_path / "empty.onnx").touch()
    onnx.save(onnx.load(net), tmp_path / "apart.onnx", save_as_external_data=True, location="apart.data")
    (tmp_path / "apart.data").unlink()
    for path, options, reason in [
        (tmp_path / "cut.onnx", {}, "not a whole ONNX model"),
        (tmp_path / "empty.onnx", {}, "not a whole ONNX model"),
        (tmp_path / "apart.onnx", {}, "apart.data cannot be read"),
        (learned / "model.onnx", {}, "edge-secl wrote it"),
        (net, {"trunk_outputs": "/3/Relu"}, "called '/3/Relu'.*such as '/3/Relu_output_0'"),
        (net, {"trunk_mean": "123.7,116.3,103.5"}, "--trunk-mean.*between 0 and 1"),
        (net, {"trunk_std": "0"}, "--trunk-std"),
        (trunk, {"trunk_mean": "0.5"}, "for a trunk from an ONNX file"),
    ]:
        with pytest.raises(InputError, match=reason):
            trunk_of(path, **options)
