PYTHON ?= python3
PYTHON310 ?= python3.10
PYTHON_NEWEST ?= python3.14
BIN := .venv/bin
# Where jetpack6, aarch64 and oracle keep their environments, of up to 7 GB each.
VENVS ?= .
# On a Jetson, torch and onnxruntime are NVIDIA's system-wide builds.
VENV_FLAGS := $(if $(findstring tegra,$(shell $(PYTHON) -c "import platform; print(platform.release())")),--system-site-packages)

.PHONY: demo install test gpu install-check jetpack6 jetpack6-install aarch64 no-vnni oracle opencv newest

# The demo does not wait for torch, which is most of the download. On a Jetson pip fetches no torch anyway.
demo: $(if $(VENV_FLAGS),.venv/installed,.venv/installed-without-torch)
	$(BIN)/edge-secl demo

install: .venv/installed

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2

# make gpu [STREAM=path/to/tasks] [TRUNK=resnet18.safetensors] [BUDGET=4GiB] [MINUTES=9]
gpu: .venv/installed-test
	$(BIN)/python -m tools.checks.gpu $(STREAM) --device cuda $(if $(TRUNK),--trunk $(TRUNK)) \
		$(if $(BUDGET),--memory-budget $(BUDGET)) $(if $(MINUTES),--minutes $(MINUTES))

# Installs a wheel and a git URL into fresh venvs outside the checkout, and uses them.
install-check: .venv/installed
	PYTHON=$(PYTHON) tools/checks/install.sh

# The manual's Jetson installs and `make demo` on a stand-in for JetPack 6, with every dependency at its lower bound.
jetpack6-install:
	tools/checks/jetpack6.sh $(PYTHON310) $(VENVS)/.venv-jetpack6

jetpack6: jetpack6-install
	cd $(VENVS)/.venv-jetpack6/checkout && .venv/bin/pip install --quiet --constraint ../bounds.txt '.[test]'
	cd $(VENVS)/.venv-jetpack6/checkout && env -u PYTHONPATH .venv/bin/pytest --numprocesses 2

# Learns and predicts under qemu on aarch64 wheels, and compares the answers with this machine's.
aarch64: .venv/installed
	tools/checks/aarch64.sh $(BIN)/python $(VENVS)/.venv-aarch64
	$(BIN)/python -m tools.checks.same_answers $(VENVS)/.venv-aarch64/root/usr/bin/emulated-python

# The same on an emulated x86 processor without VNNI, where the products of an int8 trunk could saturate.
no-vnni: .venv/installed
	$(BIN)/python -m tools.checks.same_answers "qemu-x86_64 -cpu Haswell $(BIN)/python" --only int8 --only defects

# ResNet-18 and ResNet-50 against torchvision's. PyPI's torchvision does not load beside torch's CPU build.
oracle: $(VENVS)/.venv-peers/installed
	$(VENVS)/.venv-peers/bin/python -c "import torchvision"
	$(VENVS)/.venv-peers/bin/pytest -m oracle

$(VENVS)/.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[peers,test]'
	touch $@

# The graphs in JetPack 6's release of OpenCV, which needs numpy 1. Once this venv is there, `make test` uses it too.
opencv: .venv/installed-test .venv-opencv/installed
	$(BIN)/pytest -k opencv

.venv-opencv/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'opencv-python-headless==4.8.0.*' 'numpy<2'
	touch $@

# Video, cameras and the service on the newest Python and the newest release of each dependency, without torch.
# The page does not depend on those, and its tests are slow.
newest:
	$(PYTHON_NEWEST) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --requirement requirements-inference.txt \
		pytest pytest-xdist hypothesis httpx pillow-heif playwright pypng 'tritonclient[http]' trustme
	.venv-newest/bin/pip install --quiet --no-deps .
	.venv-newest/bin/edge-secl doctor
	.venv-newest/bin/pytest --numprocesses 2 tests/data/test_clips.py tests/station/watch tests/station/line tests/station/http \
		--ignore-glob="*page*"

# The constraints name the torch release that the tests and figures were run with.
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.venv/made:
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(BIN)/pip install --quiet 'pip>=23'
	touch $@

# Python compiles the few modules that the demo imports much sooner than pip would compile all of them.
.venv/installed-without-torch: pyproject.toml requirements-inference.txt | .venv/made
	$(PIP_INSTALL) --no-compile --requirement requirements-inference.txt
	$(PIP_INSTALL) --no-deps --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt | .venv/made
	$(PIP_INSTALL) --editable .
	touch .venv/installed-without-torch $@

.venv/installed-test: .venv/installed
	$(PIP_INSTALL) --editable '.[test]'
	touch $@
