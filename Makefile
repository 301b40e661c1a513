PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OTHERS = $(abspath $(VENV))/others
# Most of the installed modules are never imported, and compiling them all takes as long as the rest.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

PLUGIN_TESTS = $(patsubst %,tests/e2e/test_%.py,window pytest_features collection gates missing_gates resume fixtures slow_hooks eval_tests overlap run_calls confirm accept case_ids)

.PHONY: demo docs test test-quick test-all test-versions test-oldest test-newest test-prime lint bench

demo: $(VENV)/has-local
	$(BIN)/pytest environments/gsm8k --vf-config=configs/demo.toml

docs: $(VENV)/has-dev
	$(BIN)/mkdocs build

test-quick: $(VENV)/has-dev
	$(BIN)/pytest -n 2 --dist=worksteal -m "not large_install and not heavy" tests/unit

test: $(VENV)/has-dev
	$(BIN)/pytest -n 3 --dist=worksteal --timeout=600 -m "not large_install"

# Also needs apptainer, micromamba and the cluster of scripts/cluster.
# What is large, or wants other versions, has its own venv.
test-all: $(VENV)/has-dev $(OTHERS)/nemo-gym $(OTHERS)/torch $(OTHERS)/apps $(OTHERS)/github $(OTHERS)/llama \
		$(OTHERS)/crewai $(OTHERS)/frameworks $(OTHERS)/inspect-evals $(OTHERS)/verifiers-v0 $(OTHERS)/openenv \
		$(OTHERS)/harbor $(OTHERS)/phoenix $(OTHERS)/swebench test-versions test-prime
	$(INSTALL) --editable '.[ray]'
	APPS_PYTHON=$(OTHERS)/apps/bin/python NEMO_GYM_PYTHON=$(OTHERS)/nemo-gym/bin/python \
	CREWAI_PYTHON=$(OTHERS)/crewai/bin/python LLAMA_SERVER=$(OTHERS)/llama/bin/llama-server \
	FRAMEWORKS_PYTHON=$(OTHERS)/frameworks/bin/python INSPECT_PYTHON=$(OTHERS)/inspect-evals/bin/python \
	VERIFIERS_V0_PYTHON=$(OTHERS)/verifiers-v0/bin/python OPENENV_PYTHON=$(OTHERS)/openenv/bin/python \
	PRIME_PYTHON=$(OTHERS)/prime/bin/python HARBOR_TOOLS=$(OTHERS)/harbor/bin SWEBENCH_PYTHON=$(OTHERS)/swebench/bin/python \
	PHOENIX_PYTHON=$(OTHERS)/phoenix/bin/python \
	WORKFLOW_TOOLS=$(OTHERS)/github/bin TORCH_PYTHON=$(OTHERS)/torch/bin/python VF_TEST_NO_FORKS=1 \
	$(BIN)/pytest -n 2 --dist=worksteal --timeout=1800

# Prime's SDK cannot be installed beside E2B's.
test-prime: $(OTHERS)/prime
	$</bin/pytest -n 2 --dist=worksteal tests/contracts/test_runtime.py tests/e2e/test_hosted_sandboxes.py -k prime

# The plugin uses private names of pytest and xdist, so it is tested at both ends of their allowed ranges.
test-versions: test-oldest test-newest

test-oldest: VERSIONS = $(shell sed -nE 's/^ *"(pytest|pytest-xdist)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
test-newest: VERSIONS = --upgrade pytest pytest-xdist
test-oldest test-newest: test-%: $(OTHERS)/pytest-%
	grep -vE '^(pytest|pluggy|execnet)' constraints.txt > $</constraints.txt
	$</bin/python -m pip install --quiet --disable-pip-version-check --constraint $</constraints.txt \
		--editable . $(VERSIONS) hypothesis pytest-asyncio pytest-rerunfailures pytest-timeout
	$</bin/pytest --version
	$</bin/pytest -n 2 --dist=worksteal $(PLUGIN_TESTS)

$(OTHERS)/pytest-oldest $(OTHERS)/pytest-newest:
	$(PYTHON) -m venv $@

$(OTHERS)/nemo-gym:
	micromamba create --quiet --yes --prefix $@ -c conda-forge python=3.12 pip
	$@/bin/python -m pip install --quiet nemo-gym==0.4.0

$(OTHERS)/harbor:
	micromamba create --quiet --yes --prefix $@ -c conda-forge python=3.12 pip docker-compose
	$@/bin/python -m pip install --quiet harbor==0.26.0 || { rm -r $@; false; }

# Phoenix imports a name that opentelemetry-sdk 1.46 has dropped.
$(OTHERS)/phoenix:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet arize-phoenix==20.26.1 opentelemetry-sdk==1.45.0 || { rm -r $@; false; }

$(OTHERS)/github:
	micromamba create --quiet --yes --prefix $@ -c conda-forge actionlint gh shellcheck

$(OTHERS)/llama:
	micromamba create --quiet --yes --prefix $@ -c conda-forge 'llama.cpp=*=cpu*'

# This prints the table of performance.md. RIVALS=1 adds the other runners, and ONLY names other measurements.
bench: $(OTHERS)/plain $(OTHERS)/hosted $(OTHERS)/prime \
		$(if $(RIVALS),$(addprefix $(OTHERS)/,inspect verifiers deepeval pydantic-evals harbor))
	$</bin/python -m pip install --quiet --disable-pip-version-check --no-deps --force-reinstall .
	cd tests && $(OTHERS)/plain/bin/python -m benchmarks.speed --venvs=$(OTHERS) $(if $(RIVALS),--rivals) $(ONLY)

# As users install it: not editable, and without the dev extra, whose pytest plugins would be measured too.
$(OTHERS)/plain: PACKAGES = --constraint constraints.txt .
$(OTHERS)/hosted: PACKAGES = --constraint constraints.txt --editable '.[modal,e2b]'
$(OTHERS)/inspect: PACKAGES = inspect-ai==0.3.298 openai
$(OTHERS)/verifiers: PACKAGES = verifiers==0.4.0
$(OTHERS)/deepeval: PACKAGES = deepeval==4.3.1
$(OTHERS)/pydantic-evals: PACKAGES = pydantic-evals==2.84.0 openai
$(OTHERS)/torch: PACKAGES = --editable '.[local,trl]' torch==2.13.0 gguf
$(OTHERS)/frameworks: PACKAGES = --editable '.[lm-eval,reasoning-gym,textarena,verifiers]' 'lm-eval[api]' verifiers==0.4.0
$(OTHERS)/inspect-evals: PACKAGES = --editable '.[inspect]' inspect-evals==0.26.0 'openai>=3.4'
$(OTHERS)/swebench: PACKAGES = --editable '.[swebench]' swebench==5.0.2
$(OTHERS)/openenv: PACKAGES = openenv==0.10.0
$(OTHERS)/verifiers-v0: PACKAGES = --editable . verifiers==0.3.1
$(OTHERS)/prime: PACKAGES = --constraint constraints.txt --editable '.[prime]' hypothesis pytest-asyncio
$(OTHERS)/crewai: PACKAGES = --editable . crewai
$(OTHERS)/apps: PACKAGES = --constraint constraints.txt --editable . anthropic autoevals langchain-openai langgraph \
	litellm openai-agents 'pydantic-ai-slim[openai]' respx vcrpy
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
