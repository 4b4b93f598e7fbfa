"""`model.onnx` and a task's export in the `dnn` of OpenCV 4.8, which JetPack 6 has."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, cli, photos, pixels
from tiny_trunks import write_dinov2

import edge_secl

OPENCV = ROOT / ".venv-opencv" / "bin" / "python"  # it needs numpy 1, so it has a venv of its own

# Operators, with their attributes, that OpenCV 4.8 has been seen to compute rightly. Loading is no proof: it ignores
# Gemm's alpha and beta, and gets a reduction wrong with keepdims=0, or over more than two dimensions.
PLAIN = (
    "Add Div Equal Flatten GlobalAveragePool GlobalMaxPool Greater Identity Log Mul Relu Reshape Slice Sqrt Squeeze Sub"
)
KNOWN_GOOD = {
    **dict.fromkeys(PLAIN.split(), ()),
    **dict.fromkeys(("ArgMax", "Concat", "LogSoftmax", "Softmax"), ("axis",)),
    **dict.fromkeys(("ReduceLogSumExp", "ReduceMax", "ReduceSumSquare"), ("axes",)),
    **dict.fromkeys(("AveragePool", "Conv", "MaxPool"), ("kernel_shape", "pads", "strides")),
    "Cast": ("to",),
    "DequantizeLinear": ("axis",),
    "QuantizeLinear": (),
    "Gemm": ("transB",),
    "Transpose": ("perm",),
}

IN_OPENCV = """
import sys, cv2, numpy as np
assert cv2.__version__ == "4.8.0"
cv2.setNumThreads(6)
net, names = cv2.dnn.readNetFromONNX(sys.argv[1]), sys.argv[2:]
images = np.load("images.npy")
for file, batch in (("one.npz", images[:1]), ("all.npz", images)):
    net.setInput(batch)
    np.savez(file, **dict(zip(names, net.forward(names))))
"""


@pytest.fixture(scope="module")
def graphs(tmp_path_factory, tasks, learn):
    root = tmp_path_factory.mktemp("opencv")
    resnet, cnn = root / "resnet", root / "cnn"
    assert learn(tasks["lamps"], resnet, name="block").head == "block"
    edge_secl.tune(tasks["lamps"], resnet, name="block", good=["amber", "red"], miss=0.1)
    learn(tasks["gears"], resnet, name="gaussian", head="gaussian")
    learn(tasks["fasteners"], resnet, name="extended")
    learn(tasks["plates"], resnet, name="extended", extend=True)
    learn(tasks["lamps"], cnn, name="cnn", trunk="cnn-small", size=32, epochs=2)
    files = {"all": resnet / "model.onnx"}
    learn(tasks["plates"] / "test", resnet, name="defect", good="good")
    edge_secl.Teacher(resnet).teach(photos(tasks["plates"])[-1], "defect", "defect", force=True)
    whole, patches = root / "int8", root / "patches"
    learn(tasks["gears"], whole, name="int8", head="gaussian", precision="int8")
    learn(tasks["plates"] / "test", patches, good="good", trunk=write_dinov2(root), size=56, precision="int8")
    files |= {"int8": whole / "model.onnx", "patches": patches / "model.onnx"}
    for store, task in [(resnet, x) for x in ("block", "gaussian", "extended", "defect")] + [(cnn, "cnn")]:
        files[task] = root / f"{task}.onnx"
        cli("export", "--store", store, "--task", task, "-o", files[task])
    return files


def test_graphs_use_only_what_opencv_computes_rightly(graphs):
    nodes = [node for name, file in graphs.items() if name != "patches" for node in onnx.load(file).graph.node]
    assert {node.op_type for node in nodes} <= set(KNOWN_GOOD)
    assert [(n.op_type, a.name) for n in nodes for a in n.attribute if a.name not in KNOWN_GOOD[n.op_type]] == []


def test_graphs_reduce_only_matrices(graphs):
    graph = onnx.shape_inference.infer_shapes(onnx.load(graphs["all"])).graph
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.value_info, *graph.output)}
    assert {ranks[node.input[0]] for node in graph.node if node.op_type.startswith("Reduce")} == {2}


@pytest.mark.skipif(not OPENCV.exists(), reason="needs OpenCV 4.8: `make opencv`")
@pytest.mark.parametrize("name", ["block", "gaussian", "extended", "defect", "cnn", "all", "int8", "patches"])
def test_opencv_gives_the_outputs_of_onnxruntime(name, graphs, tasks, tmp_path):
    session = onnxruntime.InferenceSession(graphs[name])
    images = np.concatenate([pixels(folder, session.get_inputs()[0].shape[1])[::4] for folder in tasks.values()])
    outputs = [value.name for value in session.get_outputs()]
    np.save(tmp_path / "images.npy", images)
    subprocess.run([OPENCV, "-I", "-c", IN_OPENCV, graphs[name], *outputs], cwd=tmp_path, check=True)

    bound = 0.15 if name in ("int8", "patches") else 1e-3  # one level that is rounded the other way moves many more
    for file, batch in (("one.npz", images[:1]), ("all.npz", images)):
        with np.load(tmp_path / file) as found:
            for output, expected in zip(outputs, session.run(None, {"image": batch}), strict=True):
                if expected.ndim == 1:  # OpenCV has neither bool nor 1-D
                    expected = expected[:, None].astype(np.float32)
                np.testing.assert_allclose(found[output], expected, rtol=bound, atol=bound, err_msg=output)
                if output.startswith("logits"):
                    np.testing.assert_array_equal(found[output].argmax(1), expected.argmax(1))
