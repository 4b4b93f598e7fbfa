"""Prints pip constraints that hold each of the product's dependencies at its lower bound."""

from pathlib import Path

import tomli
from packaging.requirements import Requirement

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
DEVELOPERS_EXTRAS = ("test", "peers")


def lower_bounds(pyproject: Path = PYPROJECT) -> list[str]:
    project = tomli.loads(pyproject.read_text())["project"]
    lines = list(project["dependencies"])
    for extra, needs in project["optional-dependencies"].items():
        if extra not in DEVELOPERS_EXTRAS:
            lines += needs
    needed = [need for need in map(Requirement, lines) if need.name != project["name"]]
    bounds = {need.name: limit.version for need in needed for limit in need.specifier if limit.operator == ">="}
    if unbounded := {need.name for need in needed} - set(bounds):
        raise SystemExit(f"Give {', '.join(sorted(unbounded))} a lower bound (>=) in {pyproject}.")
    return [f"{name}=={version}" for name, version in bounds.items()]


if __name__ == "__main__":
    print(*lower_bounds(), sep="\n")
