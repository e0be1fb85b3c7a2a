# The formats' own tools, each in an environment of its own. Together they take about 14 GB.
TOOLS ?= lerobot lerobot04 tfds datahive

.PHONY: test-formats

test-formats: $(VENV)/.dev $(TOOLS:%=.venv-%/.ready)  ## make test-formats [TOOLS="tfds datahive"]
	HFLOW_TOOLS="$(TOOLS)" $(BIN)/pytest -m formats

# It has hflow too, as a user's would. PyPI's torchcodec fails beside a CPU build of PyTorch.
.venv-lerobot/.ready: tests/formats/requirements/lerobot.txt pyproject.toml
	rm -rf .venv-lerobot
	micromamba create --yes --quiet --prefix ./.venv-lerobot --channel conda-forge \
	  python=3.12 'torchcodec=0.10.0=cpu*' pytorch-cpu torchvision pip
	.venv-lerobot/bin/python -m pip install --quiet --requirement $< --editable .
	@touch $@

.venv-%/.ready: tests/formats/requirements/%.txt
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --requirement $<
	@touch $@
