PYTHON ?= python3
BIN := .venv/bin
PROTOS_OUT ?= .
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint protos pins schema install

demo: install  ## Draw parts, train on them, run a line and show the results
	$(BIN)/flawline demo

test: install  ## Every test; those that need servers fetch them
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	"$$($(BIN)/python -c 'from flawline_services.stack.programs import *; print(conda_programs("buf", ("buf",)))')/buf" lint protos

protos: install  ## Generate flawline/v1 from protos/
	$(BIN)/python -m grpc_tools.protoc -I protos protos/flawline/v1/*.proto --python_out=$(PROTOS_OUT) --mypy_out=quiet:$(PROTOS_OUT)
	$(BIN)/python -m grpc_tools.protoc -I protos $$(grep -l "^service " protos/flawline/v1/*.proto) --grpc_python_out=$(PROTOS_OUT) --mypy_grpc_out=quiet:$(PROTOS_OUT)

pins: $(BIN)/uv  ## Bring requirements-dev.txt in line with pyproject.toml
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra cluster --group dev pyproject.toml -o requirements-dev.txt

schema: install  ## Generate the chart's values.schema.json from the plant file's sections
	$(BIN)/python helm/schema.py

install: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "uv==0.14.0"
