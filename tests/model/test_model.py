from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from oracle import head_logits
from support import bare_model, pixels

from edge_secl.kinds import calibration, gaussian
from edge_secl.kinds.gaussian import Discriminant, NoveltyScorer
from edge_secl.kinds.graph import build_graph
from edge_secl.methods.interpreter import Interpreter, normalised
from edge_secl.methods.secl.network import Network
from edge_secl.model.session import Session
from edge_secl.model.structure import INPUT, POOLED, Layer
from edge_secl.store import Store
from edge_secl.trunks import capacity, catalog, cnn, resnet
from edge_secl.trunks.resnet import random_resnet18, resnet_layers
from tools.finetune import ResNet18


def test_the_exported_file_is_valid_and_agrees_with_torch(learned, tasks):
    onnx.checker.check_model(learned / "model.onnx", full_check=True)
    model, images = Store(learned).load(), pixels(tasks["fasteners"])
    session = onnxruntime.InferenceSession(learned / "model.onnx")
    for task in model.tasks:
        values = Interpreter(model, list(task.sources))(images)
        logits, novelty = session.run([task.output, "novelty"], {"image": images})
        np.testing.assert_allclose(logits, head_logits(task.parameters.heads[0], values), atol=5e-3, rtol=1e-3)
        strange = NoveltyScorer(task.gaussian).distance(values[POOLED].numpy())
        np.testing.assert_allclose(
            novelty[:, model.tasks.index(task)], strange / task.gaussian.novelty_scale, rtol=2e-3
        )


def test_a_folded_resnet_computes_what_the_batch_norm_one_does():
    rng = np.random.default_rng(0)
    state = random_resnet18(rng, 4)
    state |= {k: rng.uniform(0.5, 1.5, v.shape).astype(np.float32) for k, v in state.items() if v.ndim == 1}
    images = rng.integers(0, 256, (2, 50, 50, 3), np.uint8)
    model = bare_model("resnet18", 50, layers=tuple(resnet_layers(state, state.__getitem__)))
    folded = Session(build_graph(model).cut(["image"], ["layer4.1"]))({"image": images})["layer4.1"]
    reference = ResNet18({k: torch.from_numpy(v) for k, v in state.items()}, 2).eval()
    expected = reference.maps(normalised(torch.from_numpy(images))).detach().numpy()
    np.testing.assert_allclose(folded, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("kind", ["block", "cnn", "cnn-small"])
def test_cutting_leaves_outputs_as_the_masked_network_gave_them(kind, trunk, tasks):
    torch.manual_seed(0)
    model = catalog.new_model(str(trunk) if kind == "block" else kind, 48, "secl", frozen=True)
    plan = resnet.block(model, "b", (6, 8, 8), 3) if kind == "block" else cnn.whole_network(model, 3)
    images = pixels(tasks["gears"])
    inputs = Interpreter(model, plan.sources)(images) if kind == "block" else {INPUT: normalised(torch.tensor(images))}
    network = Network(plan)
    for filters in network.layers:
        filters.norm.bias.data.uniform_(0, 1)
        filters.alive[::2] = False
    network(inputs)  # moves the running statistics
    layers, head = network.eval().cut()

    assert [layer.filters for layer in layers] == [layer.filters // 2 for layer in plan.layers]
    values = Interpreter(replace(model, layers=model.layers + layers), [tap.source for tap in head.taps])(images)
    assert torch.allclose(head_logits(head, values), network(inputs)[0], atol=1e-4)


def filters_trained(tau, count):
    model, trained = bare_model("resnet18", 128), []
    for _ in range(count):
        before, model = capacity.capacity(model), capacity.expand(model, tau)
        filters = capacity.block_filters(model)
        trained.append((sum(filters), model.capacity != before))
        kept = tuple(Layer("", (), np.zeros(round(0.6 * n)), stage=i) for i, n in enumerate(filters))
        model = replace(model, layers=model.layers + kept)
    return trained


def test_expansion_fires_now_and_then_and_blocks_narrow_without_it():
    growing, fixed = filters_trained(0.7, 6), filters_trained(2, 6)
    assert [expanded for _, expanded in growing] == [False, False, False, True, False, True]
    assert not any(expanded for _, expanded in fixed)
    assert fixed[-1][0] < 176 / 10 and growing[-1][0] == 176


def test_expansion_tops_up_only_the_layers_that_are_short():
    layers = tuple(Layer("", (), np.zeros(n), stage=i) for i, n in enumerate((90, 120, 60)))
    assert capacity.expand(bare_model("resnet18", 128, layers=layers), 0.7).capacity == (90 + 96, 120 + 128, 128)


def correlated(count, width=40):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, count)
    return (rng.normal(size=(count, width)) @ rng.normal(size=(width, width)) + 3 * labels[:, None]), labels


def test_a_gaussian_fitted_in_chunks_has_the_statistics_of_all_images():
    features, labels = correlated(300)
    fitted = gaussian.fit(((features[i : i + 70], labels[i : i + 70]) for i in range(0, 300, 70)), 3)
    means = np.stack([features[labels == c].mean(0) for c in range(3)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    np.testing.assert_allclose(fitted.means, means, atol=1e-4)
    spread = np.sqrt(np.diag(covariance) + gaussian.VARIANCE_FLOOR * np.diag(covariance).mean())
    factor = fitted.factor.astype(float)
    np.testing.assert_allclose(factor.T @ factor, covariance / np.outer(spread, spread), atol=3e-3)


def test_the_discriminant_agrees_with_the_dense_shrunk_covariance():
    features, labels = correlated(200)
    fitted = gaussian.fit([(features, labels)], 3)
    factor = fitted.factor.astype(float)
    correlation = (1 - fitted.metric.shrinkage) * factor.T @ factor
    np.fill_diagonal(correlation, 1)
    spread = np.sqrt(fitted.variance + gaussian.VARIANCE_FLOOR * fitted.variance.mean())
    covariance = correlation * np.outer(spread, spread)
    gaps = features[:, None] - fitted.means
    distances = np.einsum("nci,ij,ncj->nc", gaps, np.linalg.inv(covariance), gaps)

    ready = Discriminant.of(fitted)
    np.testing.assert_allclose(ready.distance(features), distances.min(1), rtol=1e-3)
    assert (ready.logits(features).argmax(1) == distances.argmin(1)).all()
    assert ready.log_det == pytest.approx(np.linalg.slogdet(covariance)[1], rel=1e-4)


def test_calibration_finds_the_temperature_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert calibration.fit_scale(logits * 30, labels) * 30 == pytest.approx(1, rel=0.1)


def test_a_few_right_answers_do_not_make_a_head_certain():
    logits = np.eye(3) * 50
    confidence = np.exp(calibration.log_softmax(logits * calibration.fit_scale(logits, np.arange(3)))).max()
    assert 0.7 < confidence < 0.9
