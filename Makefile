PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test kafka benchmark

demo: .venv/installed
	$(BIN)/tidemill run examples/wordcount.py --source lines=examples/tides.txt --once
	$(BIN)/python examples/make_flights.py 200000 | $(BIN)/tidemill run examples/delays.py --source flights=- --once

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest

kafka:
	$(PYTHON) -m tests.broker

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[all]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[all,dev]'
	touch $@ .venv/installed
