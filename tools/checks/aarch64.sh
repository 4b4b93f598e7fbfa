#!/usr/bin/env bash
# Makes WORK_DIR/root/usr/bin/emulated-python: Debian's arm64 Python under qemu, with aarch64 wheels and no torch.
# Usage: aarch64.sh PYTHON WORK_DIR. Needs Debian and its qemu-user; it changes nothing outside WORK_DIR.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
command -v qemu-aarch64 > /dev/null || { echo "qemu-aarch64 is missing: apt-get install qemu-user" >&2; exit 1; }
mkdir -p "$2"
work=$(cd "$2" && pwd)
root=$work/root

mkdir -p "$work"/apt/{lists,archives}/partial
touch "$work/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$work/apt"
    -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt" -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --yes python3 libstdc++6
rm -rf "$root"
mkdir -p "$root/proc"
for package in "$work"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

# onnxruntime crashes on import unless this describes ARM cores, here Cortex-A76.
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$core"
    printf 'CPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n'
done > "$root/proc/cpuinfo"

# -0 makes this script sys.executable, so that child processes are emulated too.
cat > "$root/usr/bin/emulated-python" << SCRIPT
#!/bin/sh
PYTHONPATH='$source:$root/wheels' exec qemu-aarch64 -cpu cortex-a76 -L '$root' -0 "\$0" '$root/usr/bin/python3' "\$@"
SCRIPT
chmod +x "$root/usr/bin/emulated-python"

version=$("$root/usr/bin/emulated-python" -c "import platform; print(platform.python_version())")
"$1" -m pip install --quiet --target "$root/wheels" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --requirement "$source/requirements-inference.txt"
