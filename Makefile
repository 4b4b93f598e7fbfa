PYTHON ?= python3
BIN := .venv/bin
# On a Jetson, torch and onnxruntime are NVIDIA's system-wide builds.
VENV_FLAGS := $(if $(findstring tegra,$(shell uname -r)),--system-site-packages)

.PHONY: demo test gpu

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

# The constraints name the torch release that the tests and figures were run with.
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(PIP_INSTALL) --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(PIP_INSTALL) --editable '.[test]'
	touch $@
