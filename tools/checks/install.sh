#!/usr/bin/env bash
# Meets the committed product as a new user does: from a wheel, and from a git URL without torch.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH EDGE_SECL_STORE

use() { # a venv, and whether it should train a block
    local bin=$scratch/$1/bin store=$1-store port
    "$bin/python" -c "import pathlib, edge_secl.data.images.synthetic as p; p.write_task(pathlib.Path('$1-lamps'), 'lamps', 16, 2)"
    "$bin/edge-secl" learn --task-dir "$1-lamps" --name lamps --store "$store" --json | grep -E "\"trained\": $2" > /dev/null
    "$bin/edge-secl" predict "$1-lamps/test/red/000.jpg" --store "$store" | grep red
    port=$("$bin/python" -c "import socket; print(socket.create_server(('127.0.0.1', 0)).getsockname()[1])")
    "$bin/edge-secl" serve --store "$store" --port "$port" &
    server=$!
    curl -sf --retry 60 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$port/" | grep -i '<title>'
    curl -sf --data-binary "@$1-lamps/test/red/000.jpg" "http://127.0.0.1:$port/predict" | grep '"red"'
    kill "$server" && wait "$server" || true
    server=
    "$bin/edge-secl" report --store "$store"
    "$bin/python" -m firmware_bridge sources "$1-firmware"
    find "$1-firmware" -name '*.c' | grep .
}

git clone --quiet "$checkout" clone
"${PYTHON:-python3}" -m venv full
full/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
full/bin/pip install --quiet --constraint clone/constraints.txt dist/*.whl
use full '[1-9]'

"${PYTHON:-python3}" -m venv bare
bare/bin/pip install --quiet onnxruntime numpy pillow
awk '/^import json, sys/,/^```/' clone/docs/reference/onnx.md | sed '$d' > label.py
cp full-store/model.onnx .
bare/bin/python label.py model.onnx lamps full-lamps/test/green/000.jpg | grep ' green$'

bare/bin/pip install --quiet -r clone/requirements-inference.txt
bare/bin/pip install --quiet --no-deps "git+file://$checkout"
use bare 0
echo "Both installs work."
