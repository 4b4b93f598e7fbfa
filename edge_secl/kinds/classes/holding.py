"""Makes a correction hold, so that a taught picture gets its label from then on.

For the heads, the right class's mean is moved towards the picture and the rival's away from it. Other pictures hardly
notice, since most of a picture's distance from a mean lies in directions that they do not share. The moves are stored
apart from the Gaussian, whose statistics stay exact.
"""

from collections.abc import Sequence

import numpy as np

from edge_secl.kinds.classes.intake import Picture
from edge_secl.kinds.classes.parameters import class_ids_of, rows_of, with_rows
from edge_secl.kinds.classes.refit import class_logits, refitted, row_logits, slope
from edge_secl.kinds.gaussian import Discriminant
from edge_secl.model.structure import Head, Task

MARGIN = 1.0  # a taught picture's label must lead by this many logits, so that later lessons do not undo it
MARGIN_GROWTH = 0.6  # the margin grows by this times the logarithm of the number of rival classes
ENOUGH = 0.9  # a lead of this share of the margin is accepted
MOST_MOVE = 0.5  # a mean moves at most this share of the way to a picture, so one wrong label cannot ruin a class
ROUNDS, SWEEPS = 4, 8  # each round goes through the pictures SWEEPS times, and then rebuilds the heads


def margin_of(task: Task) -> float:
    return MARGIN + MARGIN_GROWTH * float(np.log(max(len(set(class_ids_of(task))) - 1, 1)))


def standing(logits: np.ndarray, owners: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each picture's `row_logits`: its class's lead over the best row of any other class, and that row."""
    others = np.where(owners == labels[:, None], -np.inf, logits)
    return class_logits(logits, owners.tolist())[np.arange(len(labels)), labels] - others.max(1), others.argmax(1)


def held(task: Task, pictures: Sequence[Picture], kept: Sequence[Head]) -> Task:
    """Move the means as little as gives each picture its class by the margin. The heads in `kept` do not change."""
    assert task.gaussian is not None
    last: dict[bytes, Picture] = {}
    for picture in reversed(pictures):  # if a picture was taught twice, the later label counts
        last.setdefault(picture.copies[0].tobytes(), picture)
    pictures = list(last.values())[::-1]
    rows, values = np.array([x.row for x in pictures]), np.stack([x.copies[0] for x in pictures])
    owners, margin, moved = np.array(class_ids_of(task)), margin_of(task), np.zeros(len(rows))
    labels, true_means, head = owners[rows], np.asarray(task.gaussian.means), Discriminant.of(task.gaussian)

    def short(logits: np.ndarray) -> np.ndarray:
        return np.flatnonzero((standing(logits, owners, labels)[0] < ENOUGH * margin) & (moved < MOST_MOVE))

    for _ in range(ROUNDS):
        logits = row_logits(task.parameters.heads, values)
        if not len(short(logits)):
            break
        shifts = rows_of(task).shifts
        means = true_means - head.centre + (0 if shifts is None else np.asarray(shifts))
        centred, gain = values[:, : means.shape[1]] - head.centre, slope(task, head)
        for i in (i for _ in range(SWEEPS) for i in short(logits)):
            (lead,), (rival,) = standing(logits[i : i + 1], owners, labels[i : i + 1])
            wanted, most = 2 * max(margin - lead, 0) / gain, 0.0  # in squared distance
            for row, change in [(rows[i], -wanted)] if kept else [(rows[i], -wanted / 2), (rival, wanted / 2)]:
                way = centred[i] - means[row]
                pull = head.solved(way[None])[0]
                length = max(float(way @ pull), 1e-6)
                share = float(
                    np.clip(1 - np.sqrt(max(1 + change / length, 0)), moved[i] - MOST_MOVE, MOST_MOVE - moved[i])
                )
                logits[:, row] += gain * share * (centred @ pull - means[row] @ pull - share * length / 2)
                means[row] += share * way
                most = max(most, abs(share))
            moved[i] += most
        task = with_rows(task, shifts=(means + head.centre - true_means).astype(np.float32))
        task = task.with_parameters(heads=refitted(task, kept))
    if len(pictures) > 1 and standing(row_logits(task.parameters.heads, values[-1:]), owners, labels[-1:])[0] < 0:
        return held(task, pictures[-1:], kept)  # where lessons contradict each other, the newest has the last word
    return task
