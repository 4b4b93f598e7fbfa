"""Merges the approved statistics of two copies of a task of classes.

Counts, sums and scatter add up, so the merge is ours + theirs - what both hold. What both hold is found among the
*bases*, which are snapshots of the statistics from before each folding and merge.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds import gaussian, ledger
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.parameters import Base, Evidence, Rows, rows_of, with_rows
from edge_secl.kinds.classes.refit import ready, recalibrated, refitted
from edge_secl.kinds.lesson import Parted
from edge_secl.model.structure import Task

KEPT_BASES = 12
MODULUS = 1 << 64


def base_of(task: Task, folded: frozenset[int]) -> list[Base]:
    """A snapshot of the task's statistics, in a list that is empty if it has none."""
    rows = rows_of(ready(task))
    found = task.gaussian and Base(ledger.packed(folded), sum(folded) % MODULUS, rows.keys, rows.taught, task.gaussian)
    return [found] if found else []


def with_bases(task: Task, further: Iterable[Base]) -> Task:
    """The task with `further` bases, thinned to `KEPT_BASES`.

    The first and last stay, and old ones are thinned most.
    """
    rows = rows_of(task)
    distinct = {base.checksum: without(base, rows.forgotten) for base in (*further, *rows.bases)}
    bases = sorted((base for base in distinct.values() if base.keys), key=lambda base: sum(base.taught))
    while len(bases) > KEPT_BASES:
        sizes = np.array([sum(base.taught) for base in bases])
        del bases[1 + int(((sizes[2:] - sizes[:-2]) / (1 + sizes[-1] - sizes[1:-1])).argmin())]
    return with_rows(task, bases=tuple(bases))


def without(base: Base, gone: Collection[str]) -> Base:
    """The base without these rows. Their share in the covariance cannot be taken out."""
    rows = [row for row, key in enumerate(base.keys) if key not in gone]
    if len(rows) == len(base.keys):
        return base
    keys, taught = (tuple(values[row] for row in rows) for values in (base.keys, base.taught))
    return Base(base.lessons, base.checksum, keys, taught, gaussian.with_only(base.gaussian, rows))  # type: ignore[arg-type]


def merged(ours: Task, theirs: Task, parted: Parted) -> Task:
    """Our task plus their lessons.

    Our names, threshold, pass mark, and joined or forgotten classes stay as they are.
    """
    here, there = rows_of(ours), rows_of(theirs)
    names = {key: theirs.classes[i] for key, i in there.owners.items() if key not in (*here.owners, *here.forgotten)}
    classes = tuple(dict.fromkeys([*ours.classes, *names.values()]))
    owners = {**here.owners, **{key: classes.index(name) for key, name in names.items()}}
    task = with_rows(replace(ours, classes=classes), owners=owners)
    gained, only_ours = parted.theirs - parted.ours, parted.ours - parted.theirs
    if not gained:
        return task

    bases = [*there.bases, *base_of(ours, parted.ours), *base_of(theirs, parted.theirs)]
    if not (only_ours or here.forgotten or there.forgotten) and there.keys[: len(here.keys)] == here.keys:
        # We have nothing that they lack, so take theirs.
        ahead = replace(task, gaussian=theirs.gaussian, parameters=theirs.parameters)
        task = with_rows(ahead, owners=owners, bases=here.bases)
    else:
        known = [*here.bases, *bases, *(base for old, folded in parted.earlier for base in base_of(old, folded))]
        task = _summed(task, theirs, _gain(theirs, known, parted, ours.name), len(only_ours) / len(only_ours | gained))
    return with_bases(replace(task, record=replace(task.record, taught=sum(rows_of(task).taught))), bases)


def _gain(theirs: Task, known: Sequence[Base], parted: Parted, name: str) -> list[tuple[int, Base]]:
    """Signed terms that add up to the lessons that only they have folded in."""
    common, (whole,) = parted.ours & parted.theirs, base_of(theirs, parted.theirs)
    usable = [(common, base) for base in known if base.checksum == sum(common) % MODULUS]
    usable += [(ledger.serials(x.lessons), x) for x in known if x.lessons is not None or not x.checksum]
    usable = [(lessons, base) for lessons, base in usable if lessons <= common]
    inside, base = max(usable, key=lambda pair: len(pair[0]), default=(frozenset(), None))
    if (base is None and rows_of(theirs).learned) or not common - inside <= parted.counts.keys():
        raise InputError(
            f"Neither store still has {name!r} as it was where the two copies parted, so the lessons that both hold "
            "would count twice. Give --name to keep both, or --replace to take the other's whole."
        )
    # Some lessons may be folded into both copies without being in any common base. They cannot be subtracted one by
    # one, so each row's growth since the base is scaled down to the share of its pictures that are new to us.
    twice = sum((Counter(parted.counts[serial]) for serial in common - inside), Counter[str]())
    before = dict(zip(base.keys, base.taught, strict=True)) if base else {}
    grown = {key: count - before.get(key, 0) for key, count in zip(whole.keys, whole.taught, strict=True)}
    usual = 1 - sum(twice[key] for key in grown) / max(sum(grown.values()), 1)

    def scaled(term: Base, taught: Iterable[int]) -> Base:
        shares = np.array([1 - twice[key] / grown[key] if grown.get(key) else usual for key in term.keys])
        sums = replace(term.gaussian, counts=np.asarray(term.gaussian.counts) * shares)
        return replace(term, gaussian=sums, taught=tuple(taught))

    terms = [(1, scaled(whole, (grown[key] - twice[key] for key in whole.keys)))]
    if base:
        base = without(base, set(base.keys).difference(whole.keys))
        terms.append((-1, scaled(base, [0] * len(base.keys))))
    return terms


def _summed(ours: Task, theirs: Task, gain: Sequence[tuple[int, Base]], share: float) -> Task:
    """Our task with `gain` added. `share` is our part of the lessons that only one of the two copies has."""
    here, there = rows_of(ours), rows_of(theirs)
    terms = [(1, base) for base in base_of(ours, frozenset())]
    terms += [(sign, without(base, here.forgotten)) for sign, base in gain]
    terms = [(sign, base) for sign, base in terms if base.keys]
    keys = tuple(dict.fromkeys(key for _, base in terms for key in base.keys))
    if not keys:
        return ours
    places, taught = [np.array(list(map(keys.index, base.keys))) for _, base in terms], np.zeros(len(keys), int)
    for (_, base), rows in zip(terms, places, strict=True):
        taught[rows] += base.taught
    parts = [(sign, base.gaussian, rows) for (sign, base), rows in zip(terms, places, strict=True)]
    fitted = gaussian.combined(parts, len(keys))
    seen, shifts = _mixed(here if here.keys else there, there, keys, share, fitted.variance.shape[0])
    task = replace(ours, gaussian=replace(fitted, novelty_scale=evidence.novelty_scale(seen, fitted)))
    task = recalibrated(with_rows(task, keys=keys, taught=tuple(taught.tolist()), evidence=seen, shifts=shifts))
    return task.with_parameters(heads=refitted(task))


def _mixed(ours: Rows, theirs: Rows, keys: Sequence[str], share: float, width: int) -> tuple[Evidence, np.ndarray]:
    """The two copies' evidence and shifts, averaged.

    Adding would count twice: much of each table is in the other too, and each copy's shifts already do all that its
    corrections need.
    """

    def mean(tables: Iterable[np.ndarray]) -> np.ndarray:
        mine, other = (dict(zip(x.keys, table, strict=True)) for x, table in zip((ours, theirs), tables, strict=True))
        mine, other = other | mine, mine | other
        return np.stack([share * mine[key] + (1 - share) * other[key] for key in keys]).astype(np.float32)

    distances = mean(np.asarray(x.evidence.distances) for x in (ours, theirs))
    losses = share * np.asarray(ours.evidence.losses) + (1 - share) * np.asarray(theirs.evidence.losses)
    shifts = mean(np.zeros((len(x.keys), width)) if x.shifts is None else np.asarray(x.shifts) for x in (ours, theirs))
    return replace(ours.evidence, distances=distances, losses=losses), shifts
