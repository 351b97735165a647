PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Few of the tests' packages are ever imported, so their modules are compiled on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/.train
	$(BIN)/roleagent train

test: .venv/.all
	$(BIN)/pytest --numprocesses 2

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

.venv/.all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[all,dev]" --no-compile
# OpenEnv requires Gradio for a web page that is not used here. The dev extra has the rest.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps openenv
	touch $@ .venv/.train
