export CANFUSE_HOME ?= $(CURDIR)
BIN := .venv/bin

.PHONY: demo run test benchmarks

demo:
	@scripts/setup
	$(BIN)/canfuse demo

run:
	@scripts/setup
	$(BIN)/canfuse

test:
	@scripts/setup test
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy --num-workers auto
	scripts/with-screen $(BIN)/pytest --numprocesses auto --maxprocesses 4 \
		--dist loadfile --no-loadscope-reorder

benchmarks:
	@scripts/setup test
	$(BIN)/python -m benchmarks
