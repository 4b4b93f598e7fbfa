PYTHON ?= python3
BIN := .venv/bin
# On a Jetson, torch and onnxruntime are NVIDIA's system-wide builds.
VENV_FLAGS := $(if $(findstring tegra,$(shell uname -r)),--system-site-packages)

.PHONY: demo test gpu install-check jetpack6

demo: .venv/installed
	$(BIN)/edge-secl demo

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# make gpu STREAM=path/to/tasks [TRUNK=resnet18.safetensors] [BUDGET=4GiB]
gpu: .venv/installed-test
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device: run edge-secl doctor'"
	$(BIN)/pytest -m gpu
	$(BIN)/python tools/benchmark.py $(STREAM) --device cuda --memory-budget $(or $(BUDGET),4GiB) $(if $(TRUNK),--trunk $(TRUNK))

# Installs a wheel and a git URL into fresh venvs outside the checkout, and uses them.
install-check: .venv/installed
	PYTHON=$(PYTHON) tools/check_install.sh

# The tests on the oldest releases supported, which are JetPack 6's. Set PYTHON310 to a Python 3.10.
jetpack6:
	$(or $(PYTHON310),python3.10) -m venv .venv-jetpack6
	.venv-jetpack6/bin/pip install --quiet 'torch==2.3.*' 'numpy<2' 'onnxruntime==1.17.*' --editable '.[test]'
	.venv-jetpack6/bin/pytest

# The constraints name the torch release that the tests and figures were run with.
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(PIP_INSTALL) --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(PIP_INSTALL) --editable '.[test]'
	touch $@
