"""What pip is asked for on each kind of machine, and what `doctor` says of an install that went wrong."""

import json
import os
import subprocess
import sys

import pytest
import tomli
from packaging.requirements import Requirement
from support import ROOT, cli

from edge_secl.device.installation import OLDEST_TYPER
from tools.checks.lower_bounds import lower_bounds

PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text())
FULL = PROJECT["project"]["dependencies"]
WITHOUT_TORCH = [line for line in (ROOT / "requirements-inference.txt").read_text().splitlines() if line[0] != "#"]
JETPACK_6 = {"platform_release": "5.15.148-tegra", "python_version": "3.10"}
JETPACK_7 = {"platform_release": "6.8.12-tegra", "python_version": "3.12"}
DESKTOP = {"platform_release": "5.15.0-generic", "python_version": "3.10"}


def asked(lines, machine):
    needs = [need for need in map(Requirement, lines) if not need.marker or need.marker.evaluate(machine)]
    return {(need.name, need.specifier) for need in needs}


@pytest.mark.parametrize(("machine", "allowed"), [(JETPACK_6, False), (JETPACK_7, True), (DESKTOP, True)])
def test_only_jetpack_6_is_kept_from_numpy_2(machine, allowed):
    assert all("2.0.0" in versions for name, versions in asked(FULL, machine) if name == "numpy") == allowed


@pytest.mark.parametrize("jetson", [JETPACK_6, JETPACK_7])
def test_pip_leaves_nvidias_builds_alone(jetson):
    left_out = asked(FULL, DESKTOP) - asked(FULL, jetson)
    assert {name for name, _ in left_out} == {"torch", "onnxruntime"}


@pytest.mark.parametrize("machine", [JETPACK_6, JETPACK_7, DESKTOP])
def test_the_install_without_torch_lacks_nothing_else(machine):
    everything = asked(FULL, machine) | asked(FULL, DESKTOP)
    assert asked(WITHOUT_TORCH, machine) == {need for need in everything if need[0] != "torch"}


def test_the_build_does_not_use_the_systems_setuptools():
    assert "setuptools" not in str(PROJECT["build-system"])


def test_doctor_and_pip_want_the_same_typer():
    assert "typer=={}.{}".format(*OLDEST_TYPER) in lower_bounds()


def test_lower_bounds_cover_users_extras_and_demand_a_bound(tmp_path):
    path = tmp_path / "pyproject.toml"
    text = """[project]
        name = "x"
        dependencies = ["a>=1.2; os_name == 'nt'", "a<2"]
        optional-dependencies = {camera = ["b[c]>=3"], all = ["x[camera]"], test = ["d"]}"""
    path.write_text(text)
    assert lower_bounds(path) == ["a==1.2", "b==3"]
    path.write_text(text.replace(">=3", ""))
    with pytest.raises(SystemExit, match="Give b a lower bound"):
        lower_bounds(path)


def faults(printed):
    report = json.loads(printed)
    assert not report["ok"]
    return {check["subject"]: f"{check['found']} {check['remedy']}" for check in report["checks"] if check["remedy"]}


@pytest.mark.parametrize(
    ("versions", "subject", "words"),
    [
        ({"UNKNOWN": "0.0.0"}, "install", ["UNKNOWN-0.0.0", "pip uninstall UNKNOWN", "--upgrade pip"]),
        ({"numpy": "1.21.5"}, "install", ["lacks psutil, typer", "pip install ."]),
        ({"numpy": "1.24.0", "psutil": "5.9.0", "typer": "0.9.4"}, "typer", ["0.9.4", "'typer>=0.16'"]),
    ],
)
def test_doctor_names_an_install_in_which_the_command_line_cannot_start(versions, subject, words, tmp_path):
    (tmp_path / "edge_secl").symlink_to(ROOT / "edge_secl")
    for name, version in versions.items():
        record = tmp_path / f"{name}-{version}.dist-info" / "METADATA"
        record.parent.mkdir()
        record.write_text(f"Name: {name}\nVersion: {version}\n")
    bare = [sys.executable, "-S", "-E", "-m", "edge_secl", "doctor", "--json"]  # sees the folder's packages only
    done = subprocess.run(bare, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    assert all(word in faults(done.stdout)[subject] for word in words)


NO_CUDSS = "raise ImportError('libcudss.so.0: cannot open shared object file: No such file or directory')"
NUMPY_1 = "import sys; print('AttributeError: _ARRAY_API not found', file=sys.stderr); raise ImportError"
ABSENT = "raise ModuleNotFoundError(\"No module named 'onnxruntime'\")"


@pytest.mark.parametrize(
    ("modules", "words"),
    [
        ({"torch": NO_CUDSS, "onnxruntime": NUMPY_1}, {"torch": "cuDSS", "onnxruntime": "pip install 'numpy<2'"}),
        ({"torch": NUMPY_1, "onnxruntime": ABSENT}, {"torch": "'numpy<2'", "onnxruntime": "pip install onnxruntime"}),
    ],
)
def test_doctor_names_why_a_build_does_not_import(modules, words, tmp_path):
    for name, code in modules.items():
        (tmp_path / f"{name}.py").write_text(code)
    found = faults(cli("doctor", "--json", code=1, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout)
    assert all(word in found[subject] for subject, word in words.items())
