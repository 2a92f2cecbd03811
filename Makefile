PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUITES := test-slow test-install test-newest test-local test-browser test-fleet test-otel test-agents test-git

.PHONY: demo test lint bench soak $(SUITES)

demo: $(VENV)/.local  ## Audit the sample on the local model, change a file, and audit again
	$(BIN)/python tests/demo.py --vendor local

test: $(VENV)/.dev  ## The quick tests
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.dev  ## Style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(VENV)/.dev  ## Tests that take seconds each, and the long forms of the seeded ones
	$(BIN)/pytest -m slow -n auto --dist worksteal

test-install: $(VENV)/.dev  ## Installs from a wheel and from git
	.ci/install-python
	$(BIN)/pytest -m install

test-newest:  ## The quick tests, on the newest Python
	.ci/install-python
	$(MAKE) test PYTHON=.tools/python/bin/python VENV=$(VENV)-newest

test-local: $(VENV)/.dev $(VENV)/.local  ## Real inference
	$(BIN)/pytest -m local

test-browser: $(VENV)/.dev  ## The web page in Chromium
	.ci/install-browser
	$(BIN)/pytest -m browser -n 2

test-fleet: $(VENV)/.dev  ## Workers and a real Temporal server
	.ci/install-temporal
	$(BIN)/pytest -m fleet

test-otel: $(VENV)/.dev  ## Traces, through a real OTLP collector
	.ci/install-collector
	$(BIN)/pytest -m otel

test-agents: $(VENV)/.dev  ## Five real agents, on a scripted model, with no network
	.ci/install-agents
	.ci/install-browser
	.ci/install-temporal
	.ci/offline $(BIN)/pytest -m agents -n 2 --dist worksteal

UNDO_AND_MERGE := tests/git/test_disks.py tests/git/test_merging.py tests/api/test_undo.py \
    -k 'not still_in_its_branch'

test-git: $(VENV)/.dev  ## Undo and merges in a reftable repository, and on a disk that ignores case
	.ci/install-git
	PYFLOW_TEST_GIT=reftable PATH="$(CURDIR)/.tools/git/bin:$$PATH" \
	    $(BIN)/pytest -m '' -n 2 $(UNDO_AND_MERGE)
	PYFLOW_TEST_GIT=folding $(BIN)/python -m tests.git.folding_disk \
	    $(BIN)/pytest -m '' -n 2 --basetemp={}/tests $(UNDO_AND_MERGE)

bench: $(VENV)/.bench  ## Speed and reuse, beside LangGraph and DBOS
	$(BIN)/python -m tests.bench

soak: $(VENV)/.dev  ## Ten minutes of crashes, rate limits and a full disk, then 2,200 kills among writers
	$(BIN)/python -m tests.soak
	$(BIN)/python -m tests.soak.files
	$(BIN)/python -m tests.git.kills

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
