PYTHON ?= python3
# Each has a sandbox of its own. One more than two cores keeps them busy while tests wait.
WORKERS ?= 3
BIN := .venv/bin

# Where this is set, every process that a test starts would compile launcher again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo chat quick test lint

demo: .venv/installed
	$(BIN)/launcher submit examples/deepseek_r1.py --sandbox

chat: .venv/installed
	$(BIN)/python examples/chat.py

quick: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests

test: .venv/installed
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadscope

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict launcher
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	if command -v uv >/dev/null; then \
		uv venv --quiet --allow-existing --python $(PYTHON) .venv && \
		uv pip install --quiet --python $(BIN)/python -e '.[dev]'; \
	else \
		$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet -e '.[dev]'; \
	fi
	touch $@
