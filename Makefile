# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
FOUND_JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)

.PHONY: demo test lint audit test-slow test-connect test-spark-4.0 bench accuracy experiments java clean

demo: java .venv/.spark
	@$(BIN)/aggspark demo

test: java .venv/.dev
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

audit: .venv/.dev
	$(BIN)/pytest -q tests/audit

# Killed drivers, races, a local cluster, the built wheel, the docs' examples and a browser.
test-slow: java .venv/.dev
	$(BIN)/pytest -q tests/slow

test-connect: java .venv/.dev
	AGGSPARK_CONNECT=1 $(BIN)/pytest -q tests/spark -m portable

test-spark-4.0: java .venv/.dev
	$(BIN)/python $(INSTALL) --no-deps --upgrade --target .venv/spark-4.0 pyspark==4.0.5
	PYTHONPATH=$(CURDIR)/.venv/spark-4.0 SPARK_HOME=$(CURDIR)/.venv/spark-4.0/pyspark $(BIN)/pytest -q tests/spark -m portable

bench: java .venv/.bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.tree_speed

accuracy: java .venv/.bench
	$(BIN)/python -m benchmarks.lift
	$(BIN)/python -m benchmarks.rare
	$(BIN)/python -m benchmarks.claims
	$(BIN)/python -m benchmarks.gate
	$(BIN)/python -m benchmarks.private_accuracy
	$(BIN)/python -m benchmarks.simulations
	$(BIN)/python -m benchmarks.few_bags
	$(BIN)/python -m benchmarks.planner

experiments: java .venv/.dev
	$(BIN)/python -m benchmarks.experiments

java:
	@"$(FOUND_JAVA)" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || { \
	echo "Spark needs Java 17 or later: install it (for example, apt install openjdk-17-jre-headless) or set JAVA_HOME." >&2; exit 1; }

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "aggspark needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.spark: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[spark]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[spark,mlflow,dev]"
	@touch $@ .venv/.spark

# llp-learn pins old versions of everything, and its EM needs none of them.
.venv/.bench: .venv/.dev
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[spark,bench]"
	$(BIN)/python $(INSTALL) --no-deps llp-learn==1.6.0
	@touch $@

clean:
	rm -rf .venv out
