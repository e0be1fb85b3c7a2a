PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: quickstart test test-durability lint format constraints

quickstart: $(VENV)/.core  ## Try it: make quickstart [RECORDINGS=folder]
	@$(BIN)/python quickstart/run.py $(if $(RECORDINGS),"$$RECORDINGS")

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --dist loadfile

test-durability: $(VENV)/.dev  ## The slow ones: kills, full disks, outages and racing writers
	$(BIN)/pytest --numprocesses auto -m durability tests/storage

include tests/formats/tools.mk

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

constraints: $(VENV)/.dev  ## Pin what is installed
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.core
