PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint runtime benchmark

demo: $(VENV)/installed
	$(BIN)/sensilla demo

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 12

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The skinny distribution predicts alone in a new environment, and has ready-made wheels for 64-bit ARM.
runtime:
	$(PYTHON) -m venv --clear $(VENV)-runtime
	$(VENV)-runtime/bin/pip install --quiet ./sensilla-runtime
	$(VENV)-runtime/bin/sensilla predict tests/models/format-2.sensilla tests/models/input.csv | grep -q p_walk
	$(VENV)-runtime/bin/pip install --quiet --dry-run --ignore-installed --target $(VENV)-runtime/arm \
		--only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 ./sensilla-runtime

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks "$(or $(DATA),$(error Give the data folder: make benchmark DATA=folder))" $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ $(VENV)/installed
