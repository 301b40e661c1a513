PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-all lint

demo: $(VENV)/has-local
	$(BIN)/pytest environments/gsm8k --vf-config=configs/demo.toml

test: $(VENV)/has-dev
	$(BIN)/pytest -n 2 -m "not slow"

# Also needs podman, apptainer and micromamba. The two packages below want other versions of ours.
test-all: $(VENV)/has-dev $(VENV)/others/nemo-gym $(VENV)/others/torch
	$(INSTALL) --editable '.[ray]'
	NEMO_GYM_PYTHON=$(abspath $(VENV))/others/nemo-gym/bin/python \
	TORCH_PYTHON=$(abspath $(VENV))/others/torch/bin/python $(BIN)/pytest -n 2

$(VENV)/others/nemo-gym:
	micromamba create --quiet --yes --prefix $(abspath $@) -c conda-forge python=3.12 pip
	$@/bin/python -m pip install --quiet nemo-gym==0.4.0

$(VENV)/others/torch:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet torch==2.13.0 transformers aiohttp

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11+: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-local: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[local]'
	@touch $@

$(VENV)/has-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev,data]'
	@$(INSTALL) --editable '.[local]' || echo "No local engine for this platform: its tests will be skipped."
	@touch $@
