PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OTHERS = $(abspath $(VENV))/others
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-all lint bench

demo: $(VENV)/has-local
	$(BIN)/pytest environments/gsm8k --vf-config=configs/demo.toml

test: $(VENV)/has-dev
	$(BIN)/pytest -n 2 --dist=worksteal -m "not slow"

# Also needs podman, apptainer and micromamba. The two packages below want other versions of ours.
test-all: $(VENV)/has-dev $(OTHERS)/nemo-gym $(OTHERS)/torch
	$(INSTALL) --editable '.[ray]'
	NEMO_GYM_PYTHON=$(OTHERS)/nemo-gym/bin/python \
	TORCH_PYTHON=$(OTHERS)/torch/bin/python $(BIN)/pytest -n 2 --dist=worksteal

$(OTHERS)/nemo-gym:
	micromamba create --quiet --yes --prefix $@ -c conda-forge python=3.12 pip
	$@/bin/python -m pip install --quiet nemo-gym==0.4.0

# make bench RIVALS=1 also runs Inspect AI and verifiers. ONLY names some of the targets.
bench: $(OTHERS)/plain $(if $(RIVALS),$(OTHERS)/inspect $(OTHERS)/verifiers)
	cd tests && $(OTHERS)/plain/bin/python -m benchmarks.speed $(if $(RIVALS),--rivals=$(OTHERS)) $(ONLY)

# Without the dev extra, whose pytest plugins would be measured too.
$(OTHERS)/plain: PACKAGES = --constraint constraints.txt --editable .
$(OTHERS)/inspect: PACKAGES = inspect-ai==0.3.298 openai
$(OTHERS)/verifiers: PACKAGES = verifiers==0.4.0
$(OTHERS)/torch: PACKAGES = torch==2.13.0 transformers aiohttp
$(OTHERS)/%:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES) || { rm -r $@; false; }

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
