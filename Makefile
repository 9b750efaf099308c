PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run install test lint bench

run: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES)

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	set -e; for benchmark in $$(grep -l __main__ benchmarks/*.py); do echo "== $$benchmark"; $(BIN)/python $$benchmark; done

$(INSTALLED): pyproject.toml constraints.txt scripts/install
	scripts/install "$(PYTHON)"
	touch $@
