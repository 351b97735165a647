PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Few of the tests' packages are ever imported, so their modules are compiled on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-verl lint

demo: .venv/.train
	$(BIN)/roleagent train rooms-zero

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 -m "not extras"

# The rest need a C compiler, Java, Chromium and downloads.
test-all: .venv/.all test
	$(BIN)/pytest --numprocesses 2 -m extras

# verl needs an older transformers than the rest, so it has an environment of its own.
test-verl: .venv/.verl
	.venv/verl/bin/python -c "import verl"
	.venv/verl/bin/pytest tests/integrations/test_verl.py tests/test_docstrings.py \
		tests/test_public_api.py -k verl

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[train]"
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[test]" --no-compile
	touch $@ .venv/.train

.venv/.all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[all,dev]" --no-compile
# OpenEnv requires Gradio for a web page that is not used here. The dev extra has the rest.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps openenv
	touch $@ .venv/.train .venv/.test

.venv/.verl: pyproject.toml constraints.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/verl
	grep -E '^(hypothesis|peft|pytest|torch)==' constraints.txt >.venv/verl/constraints.txt
	.venv/verl/bin/pip install --quiet --no-compile --constraint .venv/verl/constraints.txt \
		--editable ".[verl]" hypothesis pytest
	touch $@
