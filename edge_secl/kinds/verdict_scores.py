"""What `eval` says first, for every kind: the parts that fail and why, and the pictures that a task does not know."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from edge_secl.core.text import Text, percent_within
from edge_secl.kinds.answers import UNKNOWN, Prediction, in_words
from edge_secl.kinds.tuning import interval


class VerdictScores:
    """`good` are the folder's classes that should pass. Only the verdicts of `task` count."""

    def __init__(self, task: str, good: Collection[str]) -> None:
        self._task, self._good = task, good
        self._reasons = {"bad": Counter[str | None](), "good": Counter[str | None]()}  # None for a part that passed
        self._unknown, self._others = Counter[bool | None](), Counter[str]()

    def add(self, label: str, answer: Prediction) -> None:
        self._unknown[answer.unknown] += 1
        if answer.other_task:
            self._others[answer.other_task] += 1
        if answer.verdict and answer.task == self._task:
            self._reasons["good" if label in self._good else "bad"][answer.reason] += 1

    def result(self) -> dict[str, Any]:
        """Keys of `eval --json`. A share and its interval are None where there is nothing to measure them on."""
        result: dict[str, Any] = {}
        for key, side in (("caught", "bad"), ("rejected", "good")):
            parts = self._reasons[side].total()
            reasons = {reason: count for reason, count in self._reasons[side].most_common() if reason}
            result[key], result[f"{key}_interval"] = _share(sum(reasons.values()), parts)
            result |= {f"{key}_reasons": reasons, f"{side}_images": parts}
        judged = 0 if None in self._unknown else self._unknown.total()
        result["unknown_rate"], result["unknown_interval"] = _share(self._unknown[True], judged)
        return result | {"unknown_images": self._unknown[True], "other_tasks": dict(self._others.most_common())}


def _share(count: int, total: int) -> tuple[float | None, list[float] | None]:
    return (count / total, list(interval(count, total))) if total else (None, None)


def tell_verdicts(result: Mapping[str, Any]) -> Text:
    def share(key: str, bounds: str) -> str:
        return percent_within(result[key], result[bounds])

    text: Text = []
    has_verdict = result["bad_images"] or result["good_images"]
    for key, side in (("caught", "bad"), ("rejected", "good")) if has_verdict else ():
        reasons, parts, name = result[f"{key}_reasons"], result[f"{side}_images"], f"  {key.capitalize():<10}"
        if not parts:
            text.append(f"{name}not measured: there is no {side} part")
            continue
        why = "".join(f"; {count} {in_words(reason)}" for reason, count in reasons.items())
        text.append(f"{name}{share(key, f'{key}_interval')}: {sum(reasons.values())} of {parts} {side} parts{why}")
    if result["unknown_rate"] is not None:
        counted = f"{result['unknown_images']} of {result['images']} images are {in_words(UNKNOWN)}"
        text.append(f"  Unknown   {share('unknown_rate', 'unknown_interval')}: {counted}")
    for task, count in result["other_tasks"].items():
        text.append(f"  Misplaced {count} of {result['images']} images look like the task {task}")
    return text
