PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test test-exhaustive test-system lint docs results site test-full \
	test-pretrained test-packaging test-browser test-accelerator test-oldest benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/python -m kcl.train --flagfile flags/quickstart.cfg

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

test-exhaustive: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m exhaustive

test-system: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m 'system and not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python .ci/private_names.py

docs: install
	$(BIN)/python tests/cli/test_reference.py

results: install
	$(BIN)/python -m benchmarks.tables

site: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[site]'
	$(BIN)/mkdocs build

test-full: install
	$(BIN)/python -m pytest -m slow -s

test-pretrained: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[pretrained]'
	$(BIN)/python -m pytest -m pretrained

test-packaging: install
	$(BIN)/python -m pytest -m packaging

# It takes the machine's Chromium, and installs Debian's or Playwright's if there is none.
test-browser: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[browser]'
	command -v chromium || (apt-get update && apt-get install --yes chromium) || \
		$(BIN)/playwright install chromium
	$(BIN)/python -m pytest -m browser

test-accelerator: install
	KCL_TEST_ON_GPU=1 $(BIN)/python -m pytest tests/methods/test_contract.py
	$(BIN)/python -m kcl.doctor

# The oldest release of every direct dependency that pyproject.toml allows.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/python -m uv pip install --quiet --resolution=lowest-direct --editable '.[dev]'
	touch $@

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest --numprocesses=2 --dist=worksteal \
		-m 'not slow and not pretrained and not packaging and not browser'

.peers/installed: benchmarks/speed/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet --requirement $<
	touch $@

benchmark: install .peers/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[pretrained]'
	$(BIN)/python benchmarks/speed/compare.py .peers/bin/python $(CASES)
