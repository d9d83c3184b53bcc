PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-ranges benchmark gpu-check figures

demo: .venv/.installed
	$(BIN)/kanbench sweep configs/sweeps/quick.yaml

# The tests start dozens of processes, which without bytecode would each compile the package.
test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal

# The tests with the oldest and the newest versions that pyproject.toml allows. Each environment takes several GB.
test-ranges: $(BIN)/pip
	$(INSTALL) uv
	for end in lowest-direct highest; do \
		$(BIN)/uv venv --clear --python $(PYTHON) .venv/$$end && \
		$(BIN)/uv pip install --python .venv/$$end --resolution $$end --editable '.[dask,onnx,openml,rivals,dev]' && \
		.venv/$$end/bin/pytest -n 2 || exit 1; \
	done

# The notebooks' outputs and the README's figure, from the studies in results/.
figures: .venv/.installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" TQDM_DISABLE=1 $(BIN)/python docs/figures.py

# The peers need only what is installed already, not the rest of what their packages ask for.
benchmark: .venv/.installed-dev
	$(INSTALL) --no-deps inkan==0.5.2 imodelsx==1.0.14 pykan==0.2.8 pytabkit==1.8.0
	$(BIN)/python benchmarks/run.py $(PARTS)

gpu-check: .venv/.installed-dev
	$(INSTALL) --no-deps inkan==0.5.2
	$(BIN)/pytest tests/devices
	$(BIN)/python benchmarks/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[papi,dask,onnx,openml,rivals,dev]'
	touch $@ .venv/.installed
