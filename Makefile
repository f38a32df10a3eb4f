PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs

demo: $(VENV)/.runs
	$(BIN)/causaldb effect datasets/flights "Dep_delay[F] <= Rain[W]?"

test: $(VENV)/.tests
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/.lints
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.tests
	$(BIN)/python -m docs.reference
	$(BIN)/python -m docs.examples

$(VENV)/.runs: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.tests: $(VENV)/.runs
	$(BIN)/pip install -q -e ".[test]"
	touch $@

$(VENV)/.lints: $(VENV)/.tests
	$(BIN)/pip install -q -e ".[lint]"
	touch $@
