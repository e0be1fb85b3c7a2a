# The real models' runtimes have an environment of their own, so that PyTorch stays out of .venv.
MODELS := .venv-models

.PHONY: test-models

test-models: $(MODELS)/.installed  ## Downloads real models, and runs them on real footage
	$(MODELS)/bin/pytest -m models tests/models/test_real_models.py

$(MODELS)/.installed: pyproject.toml constraints.txt tests/models/requirements.txt
	$(PYTHON) -m venv $(MODELS)
	$(MODELS)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt \
	  --requirement tests/models/requirements.txt --editable '.[models]'
	@touch $@
