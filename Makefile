PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready
# Notebook kernels start as plain `python`, which must be the environment's.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: book test lab refresh lint pdf studies validate bench clean

# Sphinx warns of a page only when it reads it, so after a failure it must read them all again.
book: $(READY)
	$(BIN)/jupyter-book build . --warningiserror --keep-going || (rm -rf _build/.doctrees; exit 1)

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope $(ARGS)

lab: $(READY)
	$(BIN)/jupyter lab chapters --LabApp.app_settings_dir=$(CURDIR)/chapters/assets/lab

refresh: $(READY)
	$(BIN)/python tests/refresh.py $(NOTEBOOKS)
	$(BIN)/python tests/refresh_links.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pdf: $(READY)
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going --builder pdflatex

studies: $(READY)
	$(BIN)/python tests/fit_studies.py $(ARGS)

validate: $(READY)
	$(BIN)/python tests/validate.py $(ARGS)

bench: $(READY)
	UV_PROJECT_ENVIRONMENT=.venv-bench $(BIN)/uv sync --frozen --no-dev --group bench --python $(BIN)/python
	.venv-bench/bin/python tests/benchmarks/run.py $(ARGS)

clean:
	rm -rf _build

$(READY): pyproject.toml uv.lock .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "uv>=0.9"
	$(BIN)/uv sync --frozen --inexact --extra book --python $(BIN)/python
	touch $@
