"""Small random networks in the forms that `--trunk` takes, so that tests need no download."""

import numpy as np
from safetensors.numpy import save_file


def dinov2_state(width=32, depth=4, grid=5):
    """Named as in `transformers`."""
    rng, state = np.random.default_rng(0), {}

    def add(name, *shape, mean=0.0, spread=0.05):
        state[name] = rng.normal(mean, spread, shape).astype(np.float32)

    def linear(name, outputs, *inputs):
        add(f"{name}.weight", outputs, *inputs, spread=np.prod(inputs) ** -0.5)
        add(f"{name}.bias", outputs)

    def norm(name):
        add(f"{name}.weight", width, mean=1)
        add(f"{name}.bias", width)

    add("embeddings.cls_token", 1, 1, width)
    add("embeddings.mask_token", 1, width)
    add("embeddings.position_embeddings", 1, 1 + grid**2, width, spread=0.2)
    linear("embeddings.patch_embeddings.projection", width, 3, 14, 14)
    norm("layernorm")
    for layer in (f"encoder.layer.{i}" for i in range(depth)):
        for half in (1, 2):
            norm(f"{layer}.norm{half}")
            add(f"{layer}.layer_scale{half}.lambda1", width, mean=0.5)
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            linear(f"{layer}.attention.{part}", width, width)
        linear(f"{layer}.mlp.fc1", 4 * width, width)
        linear(f"{layer}.mlp.fc2", width, 4 * width)
    return state


def write_dinov2(folder, **shape):
    path = folder / "tiny-dinov2.safetensors"
    save_file(dinov2_state(**shape), path)
    return path
