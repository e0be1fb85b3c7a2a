# The formats' own tools, each in an environment of its own. LeRobot's takes about 8 GB.
TOOLS ?= lerobot tfds datahive

.PHONY: test-formats

test-formats: $(VENV)/.dev $(TOOLS:%=.venv-%/.ready)  ## make test-formats [TOOLS="tfds datahive"]
	HFLOW_TOOLS="$(TOOLS)" $(BIN)/pytest -m formats

.venv-%/.ready: tests/formats/requirements/%.txt
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@
