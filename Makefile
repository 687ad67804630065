PYTHON ?= python3
VENV ?= .venv
SIZE ?= quick
BIN := $(VENV)/bin
ON_WORKERS := $(wildcard tests/api/*/test_*on_workers.py) tests/api/select/test_on_dask.py tests/test_traffic_on_gpus.py \
	tests/api/recommend/test_worker_ratings.py tests/dispatch/test_dask.py tests/dispatch/test_nccl.py
LONG_TESTS := tests/memory tests/faults tests/kernels/test_cuda_compiles.py tests/kernels/test_vectors.py $(ON_WORKERS)

.PHONY: demo bytecode test test-long rehearse lint reference bench gpu-kit

demo: $(VENV)/.has-demo
	$(BIN)/python examples/demo.py

# The tests start hundreds of processes, which would each compile the sources under PYTHONDONTWRITEBYTECODE.
bytecode: $(VENV)/.has-test
	$(BIN)/python -m compileall -q api dispatch kernels tests

test: bytecode
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile $(addprefix --ignore=,$(LONG_TESTS))

test-long: bytecode
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile $(filter-out tests/memory,$(LONG_TESTS))
	$(BIN)/python -m pytest --numprocesses=2 tests/memory

rehearse: bytecode
	$(BIN)/python -m pytest -m rehearsal

# mypy cannot follow the mapping of three folders to one package, so it reads the built tree.
lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib
	$(BIN)/python setup.py --quiet build_py --build-lib build/lib
	cd build/lib && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache coresift

reference: $(VENV)/.has-reference
	$(BIN)/python docs/reference.py build/reference

bench: $(VENV)/.has-bench
	$(BIN)/python -m pytest bench --quiet --benchmark-quiet --size=$(SIZE) $(if $(DATA),--data=$(DATA)) \
		$(if $(SCHEDULER),--scheduler=$(SCHEDULER)) $(OPTIONS)
	$(BIN)/python -m bench.report build/bench/run.json $(if $(AGAINST),--against=$(AGAINST))

gpu-kit:
	$(PYTHON) bench/gpu_kit.py $(if $(DATA),--data=$(DATA))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --quiet --editable ".[$*]"
	touch $@
