# The one entry point. By default scripts/deps supplies the compiler and libraries; `make CXX=g++` uses the
# system's instead, through pkg-config and CUDA_HOME.

VERSION := 0.1.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
CUDA_HOME ?= /usr/local/cuda
CXXFLAGS ?= -O2 -g1

MAKEFLAGS += --no-builtin-rules --jobs=$(shell nproc)
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

ifneq ($(origin CXX),command line)
ifneq ($(MAKECMDGOALS),clean)
# Until the toolchain is there, there may be no pkg-config to ask.
PKG_CONFIG := true
include $(BUILD)/toolchain.mk
endif
endif

$(BUILD)/toolchain.mk: scripts/toolchain scripts/envs/build.txt scripts/envs/cuda.txt
	@mkdir -p $(@D)
	@scripts/toolchain > $@

include mk/compile.mk
include mk/speed.mk
include tools/sim/sim.mk
include mk/product.mk
include mk/test.mk
include mk/report.mk
include mk/package.mk
include mk/gpu.mk
include mk/replay.mk
include mk/bench.mk
include mk/stress.mk
include mk/lint.mk

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
