"""How a user's network wants its pixels scaled. Its file does not say, but its first layer shows what suits it."""

import numpy as np

from edge_secl.model.structure import Trunk
from edge_secl.trunks.onnx_file.probe import Probe
from edge_secl.trunks.onnx_file.source import refusal

Scaling = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and the standard deviation, as shares of white
SCALINGS: dict[str, Scaling] = {
    "scaled as for ImageNet": (Trunk.mean, Trunk.std),
    "from 0 to 1": ((0.0,) * 3, (1.0,) * 3),
    "from -1 to 1": ((0.5,) * 3, (0.5,) * 3),
    "from 0 to 255": ((0.0,) * 3, (1 / 255,) * 3),
}
USUAL = np.array([(-2.04, 2.43), (0, 1), (-1, 1), (-117, 138)])  # black and white, as first layers are trained on them
TOLERANCE = 0.1  # of the span from black to white
# A first layer that answers noise more weakly has the scaling folded into its weights, and expects larger values.
# DINOv2's gives 0.3 and a ResNet's 3.5, or 0.06 once it takes pixels from 0 to 255.
FAINT = 0.1


def own_scaling(probe: Probe, name: str) -> Scaling:
    """The scaling under which the first layer gets its usual range.

    It is ImageNet's if the network does none itself.
    """
    if (first_layer := probe.first_layer()) is None:
        return Trunk.mean, Trunk.std
    width, height = probe.size
    halves = np.zeros((height, width, 3))
    halves[height // 2 :] = 1
    pictures, misfits = (halves, *np.random.default_rng(0).random((2, height, width, 3))), {}
    for words, (mean, std) in SCALINGS.items():
        (read, _), (_, one), (_, other) = (first_layer((picture - mean) / std) for picture in pictures)
        ends = np.percentile(read, (25, 75))  # black and white, whatever the network pads them with
        spans = np.minimum(np.ptp(USUAL, axis=1), np.ptp(ends) + 1e-9)
        misfit = (np.abs(USUAL - ends).max(1) / spans).min()
        misfits[words] = misfit if np.std(one - other) > FAINT else np.inf
    if fitting := [words for words, misfit in misfits.items() if misfit <= TOLERANCE]:
        return SCALINGS[fitting[0]]
    likeliest = min(misfits, key=misfits.__getitem__)
    mean_text, std_text = (",".join(dict.fromkeys(f"{x:.5g}" for x in values)) for values in SCALINGS[likeliest])
    raise refusal(
        name,
        "it scales its own input, in a way that leaves unclear which pixels it expects",
        f"Say which it was trained on. Pixels {likeliest} fit best: --trunk-mean {mean_text} --trunk-std {std_text}",
    )
