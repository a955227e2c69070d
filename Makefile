PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-tools kafka benchmark

demo: .venv/installed
	$(BIN)/tidemill run examples/wordcount.py --source lines=examples/tides.txt --once
	$(BIN)/python examples/make_flights.py 200000 | $(BIN)/tidemill run examples/delays.py --source flights=- --once

test: .venv/installed-dev test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2

# The tests drive a real browser and a real Prometheus. Root on Debian gets them here; others are told what is missing.
test-tools:
	@missing=$$(for tool in chromium prometheus; do command -v $$tool >/dev/null || echo $$tool; done); \
	if [ -z "$$missing" ]; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing >/dev/null; \
	else echo "The tests need" $$missing "on the PATH. On Debian: sudo apt-get install" $$missing; exit 1; fi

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
