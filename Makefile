PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-all lint

demo: $(VENV)/has-local
	$(BIN)/pytest environments/gsm8k --vf-config=configs/demo.toml

test: $(VENV)/has-dev
	$(BIN)/pytest -n 2 -m "not slow"

test-all: $(VENV)/has-dev
	$(BIN)/pytest -n 2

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
