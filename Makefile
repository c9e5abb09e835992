PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

FIRST := examples/first_kernel
RECORDED := examples/recorded/causal_conv1d
DEMO := build/demo

.PHONY: demo test lint bench clean

demo: $(VENV)/.installed
	@printf '\n== Test a kernel against a NumPy function. A Python function stands in for the device.\n'
	npuverify gate $(FIRST)/case.yaml --call $(FIRST)/kernel.py:rms_norm -o $(DEMO)/first
	@printf '\n== The same kernel with one bug in it. This one has to fail.\n'
	npuverify gate $(FIRST)/case.yaml --call $(FIRST)/kernel.py:rms_norm_with_a_bug -o $(DEMO)/first \
		--html $(DEMO)/first.html; test $$? -eq 1
	@printf '\n== Hunt for the input that breaks a kernel which passes this case. This one has to find it.\n'
	npuverify hunt $(FIRST)/case.yaml --call $(FIRST)/kernel.py:rms_norm_for_short_rows --budget 40; test $$? -eq 1
	@printf '\n== Gate the six built-in operators. No NPU is used: the emulator stands in for the device.\n'
	npuverify gate cases/smoke -o $(DEMO)/gate
	@printf '\n== Generate a golden, and judge a dump that the upstream kernel wrote on a CPU stand-in.\n'
	npuverify gen $(RECORDED)/case.yaml -o $(DEMO)/golden
	npuverify compare $(DEMO)/golden/causal_conv1d $(RECORDED)/dump
	@printf '\n== Judge a dump of the same kernel with one bug in it. This one has to fail.\n'
	npuverify compare $(DEMO)/golden/causal_conv1d $(RECORDED)/bugs/tail_store_rounded_down \
		--html $(DEMO)/report.html; test $$? -eq 1
	@printf '\nThe reports with pictures: $(DEMO)/first.html and $(DEMO)/report.html\n'

test: $(VENV)/.installed-test
	python -m compileall -q npuverify
	pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.installed-lint
	ruff check .
	ruff format --check .
	mypy
	lint-imports

bench: $(VENV)/.installed-torch
	python benchmarks/speed.py

clean:
	rm -rf build .npuverify

$(VENV)/.installed: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[headers,msda]'
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
