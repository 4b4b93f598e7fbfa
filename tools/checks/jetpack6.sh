#!/usr/bin/env bash
# Follows docs/jetson.md on a stand-in for JetPack 6's Python, with every dependency at its lower bound.
# Usage: jetpack6.sh PYTHON310 WORK_DIR. It leaves WORK_DIR/checkout, a copy of this one with its .venv.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
python310=$1
mkdir -p "$2"
work=$(cd "$2" && pwd)
system=$work/system
unset PYTHONPATH EDGE_SECL_STORE

# A private copy of the interpreter, since a venv's --system-site-packages are those of its base.
make_system() {
    local library=$system/lib/python3.10 original
    original=$("$python310" -c "import sys, sysconfig; assert sys.version_info[:2] == (3, 10); print(sysconfig.get_path('stdlib'))")
    rm -rf "$system"
    mkdir -p "$system/bin" "$library"
    cp -L "$("$python310" -c "import sys; print(sys.executable)")" "$system/bin/python3"
    tar -C "$original" --exclude=./site-packages --exclude=./test -cf - . | tar -C "$library" -xf -

    # Each new venv gets Ubuntu 22.04's pip and setuptools.
    "$python310" -m pip download --quiet --dest "$library/ensurepip/_bundled" pip==22.0.2 setuptools==59.6.0
    sed -i -E 's/^(_PIP_VERSION =).*/\1 "22.0.2"/; s/^(_SETUPTOOLS_VERSION =).*/\1 "59.6.0"/' "$library/ensurepip/__init__.py"
    "$system/bin/python3" -m ensurepip > /dev/null
    "$system/bin/python3" -m pip install --quiet numpy==1.21.5 packaging==21.3 tomli
    echo 'import platform; platform.release = lambda: "5.15.148-tegra"' > "$library/sitecustomize.py"
    touch "$system/made"
}

follow_manual() { # the first shell block under this heading
    awk -v heading="$1" '$0 == heading {found = 1} inside && /```/ {exit} inside; found && /```sh/ {inside = 1}' \
        docs/jetson.md > steps.sh
    grep -q 'pip install' steps.sh
    rm -rf .venv
    bash -ex steps.sh
}

learn_and_predict() {
    rm -rf "$work/store"
    .venv/bin/edge-secl learn --task-dir "$work/lamps" --store "$work/store"
    .venv/bin/edge-secl predict "$work/lamps/test/red/000.jpg" --store "$work/store" --json | grep '"label": "red"'
}

[ -e "$system/made" ] || make_system
export PATH=$system/bin:$PATH

rm -rf "$work/checkout" "$work/lamps"
mkdir "$work/checkout"
git -C "$source" ls-files -z --cached --others --exclude-standard |
    tar -C "$source" --null --ignore-failed-read -T - -cf - | tar -C "$work/checkout" -xf -
cd "$work/checkout"
python3 -m tools.checks.lower_bounds > "$work/bounds.txt"
export PIP_CONSTRAINT=$work/bounds.txt

echo "== Step 1, with PyPI's builds in place of NVIDIA's"
python3 -m pip install --quiet --no-compile torch
python3 -m pip install --quiet --no-deps onnxruntime
python3 -m pip install --quiet coloredlogs flatbuffers protobuf # what onnxruntime needs, but for a newer numpy

echo "== pip 22.0.2 and setuptools 59.6 build the package under its name"
python3 -m venv --system-site-packages .venv
.venv/bin/pip --version | grep 'pip 22.0.2'
.venv/bin/pip install --quiet --no-deps .
test -x .venv/bin/edge-secl

echo "== Without torch"
follow_manual "### Without torch"
.venv/bin/python -m tools.checks.sample_task "$work/lamps" lamps
learn_and_predict

echo "== Install"
follow_manual "## Install"
.venv/bin/python -c "import onnxruntime, torch; assert all(m.__file__.startswith('$system') for m in (onnxruntime, torch))"
learn_and_predict

echo "== make demo"
rm -rf .venv
env -u MAKEFLAGS make demo PYTHON=python3
