"""Splits that go by a longer name, such as `training_set`, `seg_test` or `val2017.csv`."""

import re
from functools import lru_cache

from edge_secl.data.labels.samples import SPLIT_NAMES, split_named
from edge_secl.data.labels.tree import Folder, words

_SPLIT_WORDS = SPLIT_NAMES | {"dev": "val", "eval": "test", "evaluation": "test", "holdout": "test"}
_FILLER = re.compile(r"(data|sets?|images?|imgs?|photos|split|\d+)$")


@lru_cache(64)  # it is asked for each row of a table
def split_in_name(name: str) -> str | None:
    """The split that a word of `name` stands for. This is only a hint, since `test_tube` has such a word too."""
    splits = {_SPLIT_WORDS[word] for word in _telling_words(name) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def splits_in(folder: Folder) -> dict[str, str]:
    """The subfolders of `folder` that are splits, as a map from name to split.

    A longer name, such as `seg_test`, counts only if a neighbouring folder confirms it. That neighbour is another
    split, and either has the same name apart from the split's word or holds the same classes.
    """
    splits = {inner.name: split for inner in folder.filled() if (split := split_named(inner.name))}
    hinted = [(inner, split) for inner in folder.filled() if (split := split_in_name(inner.name))]
    for first, split in hinted:
        for second, other in hinted:
            same_name = "train" in (split, other) and _rest(first.name) == _rest(second.name)
            fewest = 1 if split_named(second.name) else 2
            if split != other and (same_name or _leaves(first, fewest) & _leaves(second, fewest)):
                splits[first.name] = split
                break
    return splits


def _telling_words(name: str) -> list[str]:
    return list(filter(None, (_FILLER.sub("", _FILLER.sub("", word)) for word in words(name))))


def _rest(name: str) -> list[str]:
    return [word for word in _telling_words(name) if word not in _SPLIT_WORDS]


def _leaves(folder: Folder, fewest: int) -> set[str]:
    """The names of the folders of images below `folder`, or none if there are fewer than `fewest`."""
    names = {inner.name for inner in folder.walk() if inner.images and inner is not folder}
    return names if len(names) >= fewest else set()
