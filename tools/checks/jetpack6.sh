#!/usr/bin/env bash
# Follows docs/guides/install-on-a-jetson.md on a stand-in for JetPack 6, with every dependency at its lower bound.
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
    # An interpreter that brings its own libraries, as conda's does, looks for them beside its standard library.
    find "$original/.." -maxdepth 1 -name '*.so*' -exec ln -s -t "$system/lib" {} +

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
        docs/guides/install-on-a-jetson.md > steps.sh
    grep -q 'pip install' steps.sh
    bash -ex steps.sh
}

enter_copy() { # of the working tree, under this name
    rm -rf "${work:?}/$1"
    mkdir "$work/$1"
    git -C "$source" ls-files -z --cached --others --exclude-standard |
        tar -C "$source" --null --ignore-failed-read -T - -cf - | tar -C "$work/$1" -xf -
    cd "$work/$1"
}

learn_and_predict() { # and whether a block should be trained
    rm -rf "$work/store" "$work/lamps"
    .venv/bin/python -m tools.checks.sample_task "$work/lamps" lamps
    .venv/bin/edge-secl learn --task-dir "$work/lamps" --store "$work/store" --json | grep -oE "\"trained\": $1"
    .venv/bin/edge-secl predict "$work/lamps/test/red/000.jpg" --store "$work/store" --json | grep -o '"label": "red"'
}

[ -e "$system/made" ] || make_system
export PATH=$system/bin:$PATH
enter_copy checkout
python3 -m tools.checks.lower_bounds > "$work/bounds.txt"
export PIP_CONSTRAINT=$work/bounds.txt

echo "== Install, with PyPI's torch and onnxruntime in place of NVIDIA's"
python3 -m pip install --quiet --no-compile torch
python3 -m pip install --quiet --no-deps onnxruntime # which would replace the system's numpy
python3 -m pip install --quiet --no-warn-conflicts coloredlogs flatbuffers protobuf
follow_manual "## Install"
.venv/bin/pip list --local | awk '$1 == "torch" || $1 == "onnxruntime" {print "pip shadowed", $1; exit 1}'
learn_and_predict '[1-9]'

echo "== pip 22.0.2 and setuptools 59.6 build the package under its name"
enter_copy spare
python3 -m venv --system-site-packages .venv
.venv/bin/pip --version | grep 'pip 22.0.2'
.venv/bin/pip install --quiet --no-deps .
test -x .venv/bin/edge-secl

echo "== Without torch"
enter_copy spare
follow_manual "### Without torch"
learn_and_predict 0

echo "== make demo"
enter_copy spare
env -u MAKEFLAGS make demo PYTHON=python3 < /dev/null # so that it asks no question
rm -rf "$work/spare"
