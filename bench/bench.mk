# `make bench ARGS="everyday random --seed 7"`; ARGS=--help lists the sets and options.
#
# oneDNN comes from conda-forge, as PyPI has only its SYCL build, whose every call goes through a
# device queue. Set ONEDNN to use an installation of your own. With neither that nor a conda client,
# the benchmark says that oneDNN is left out.

CONDA ?= $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))

build/bench/onednn/include/dnnl.h:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/build/bench/onednn \
	    --override-channels --channel conda-forge 'onednn[version=">=3.9",build="omp*"]'

bench: build/env/bench/lanewise $(if $(ONEDNN),,$(if $(CONDA),build/bench/onednn/include/dnnl.h))
	$(<D)/bin/python -m bench $(ARGS)
