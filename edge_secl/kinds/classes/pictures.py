"""A lesson's pictures as a task of classes sees them, and what is kept of them while the lesson is open."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import MAPS_AT_ONCE, Features, all_copies, batches
from edge_secl.kinds import gaussian
from edge_secl.kinds.classes.holding import margin_of, standing
from edge_secl.kinds.classes.parameters import Added, class_ids_of, rows_of
from edge_secl.kinds.classes.refit import block_taps, row_logits
from edge_secl.kinds.classes.sums import fit_copies, moves_of
from edge_secl.kinds.lesson import Given
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import POOLED, Task

SAMPLED = 64  # the most pictures of a lesson that are kept one by one; the others are kept as sums
MOST_HELD = 192  # up to this many of those others are kept too, if they would not get their label


def values_of(task: Task, features: Features, rows: np.ndarray) -> np.ndarray:
    """fp16 [rows, width]: the pooled features, then what the first head reads of its block."""
    taps, found = block_taps(task.parameters.heads[0]) if task.parameters.heads else (), []
    for chosen in batches(rows, MAPS_AT_ONCE):
        parts = [features.pooled.read(chosen)[POOLED]]
        maps = features.maps.read(chosen) if taps and features.maps else {}
        for tap in taps:
            planes = maps[tap.source].astype(np.float32).transpose(0, 3, 1, 2)
            if tap.reduce != "flat":
                planes = planes.mean((2, 3)) if tap.reduce == "mean" else planes.max((2, 3))
            parts.append(planes.reshape(len(chosen), -1))
        found.append(np.concatenate(parts, 1, dtype=np.float16))
    return np.concatenate(found)


def added_by(task: Task, given: Given, with_added: Callable[[Added], Task]) -> tuple[Added, dict[str, int]]:
    """What a lesson adds, and its pictures in each row. `with_added` returns the task with an `Added` applied."""
    features, labels = given.features, np.array([sample.label for sample in given.samples], object)
    chosen = _keys(task, labels, given)
    names = dict(zip(chosen, labels.tolist(), strict=True))
    rows = np.zeros(features.images, int)
    rows[given.images] = list(map({key: row for row, key in enumerate(names)}.get, chosen))
    shuffled = np.random.default_rng(0).permutation(given.images)
    shuffled = shuffled[np.argsort(~np.isin(shuffled, features.twinned), kind="stable")]  # those with twins first
    firsts = np.unique(rows[shuffled], return_index=True)[1]
    ordered = np.concatenate([shuffled[firsts], np.delete(shuffled, firsts)])
    sample, rest = np.split(ordered, [max(SAMPLED, len(names))])

    def keeping(images: np.ndarray, sums: gaussian.Gaussian | None) -> Added:
        values = values_of(task, features, all_copies(images, features.copies, features.images))
        values = np.ascontiguousarray(values.reshape(features.copies, len(images), -1).swapaxes(0, 1))
        moves = moves_of(features, images).astype(np.float16) if len(features.twinned) else None
        places = tuple(rows[images].tolist())
        return Added(tuple(names), tuple(names.values()), places, values, len(sample), sums, moves)

    added = keeping(sample, fit_copies(features, rest, rows, len(names)) if len(rest) else None)
    if len(rest):
        taught, leads = with_added(added), []
        owners = np.array([rows_of(taught).owners[key] for key in names])
        for images in batches(rest, gaussian.CHUNK):
            logits = row_logits(taught.parameters.heads, values_of(task, features, images))
            leads += standing(logits, np.array(class_ids_of(taught)), owners[rows[images]])[0].tolist()
        worst = np.argsort(leads)[:MOST_HELD]
        added = keeping(np.concatenate([sample, rest[worst[np.array(leads)[worst] < margin_of(taught)]]]), added.rest)
    return added, dict(Counter(chosen))


def _keys(task: Task, labels: np.ndarray, given: Given) -> list[str]:
    """The key of the row that learns each picture. In a joined class, it is the row that the picture is nearest to."""
    rows, owners, keys = rows_of(task), np.array(class_ids_of(task), int), np.empty(len(labels), object)
    for label in dict.fromkeys(labels):
        own = np.flatnonzero(owners == task.classes.index(label)) if label in task.classes else owners[:0]
        places = np.flatnonzero(labels == label)
        keys[places] = rows.keys[own[0]] if len(own) else _new_key(label, {*rows.keys, *rows.forgotten})
        for chunk in batches(places, gaussian.CHUNK) if len(own) > 1 else ():
            logits = row_logits(task.parameters.heads, values_of(task, given.features, given.images[chunk]))
            keys[chunk] = np.array(rows.keys, object)[own][logits[:, own].argmax(1)]
    return keys.tolist()


def _new_key(name: str, taken: Collection[str]) -> str:
    """A key for a new row. It comes from the name, so that `merge` sees one class if two copies add the same."""
    key = hashlib.sha256(name.encode()).hexdigest()[:12]
    return _new_key(key, taken) if key in taken else key


def without_keys(lessons: Sequence[Lesson], gone: Collection[str]) -> tuple[Lesson, ...]:
    """The lessons without their pictures in these rows.

    A lesson with none left stays as a blank, to keep its serial.
    """
    left = []
    for lesson in lessons:
        counts = {key: count for key, count in lesson.counts.items() if key not in gone}
        if counts == lesson.counts:
            left.append(lesson)
        else:
            added = _keeping(lesson.added, counts) if lesson.added and counts else None
            blank = replace(lesson, label=None, names=(), was=(), doubt=None, reply=None)
            left.append(replace(blank, images=sum(counts.values()), counts=counts, added=added))
    return tuple(left)


def _keeping(added: Added, keys: Collection[str]) -> Added:
    rows = [row for row, key in enumerate(added.keys) if key in keys]
    pictures = np.isin(added.rows, rows)
    rest = added.rest and gaussian.with_only(added.rest, rows)
    return Added(
        tuple(added.keys[row] for row in rows),
        tuple(added.names[row] for row in rows),
        tuple(rows.index(row) for row in added.rows if row in rows),
        np.asarray(added.values)[pictures],
        int(pictures[: added.summed].sum()),
        rest if rest and np.asarray(rest.counts).any() else None,
        None if added.moves is None else np.asarray(added.moves)[pictures],
    )
