# What keeps the build quick: precompiled headers, and less optimisation for code whose speed nobody feels.

objects_in = $(call objects,$(filter %.cpp,$(call sources,$1)))

# Each object is of one kind. `small` code runs once for a failure, and is loaded into every process with the shim.
# `cold` code waits for other programs, or prints a page of text. All the rest is `hot`.
OBJECTS_small := $(call objects_in,tracer/diagnosis tracer/host shim/explain) \
    $(call objects,tools/main.cpp shim/session.cpp shim/cuda/libraries.cpp shim/frameworks/pytorch.cpp tracer/state/source.cpp) \
    $(call objects,$(patsubst %,shim/prevention/%.cpp,reclaim rescue switches variables wait))
OBJECTS_cold := $(call objects_in,$(addprefix tools/,container doctor jupyter manual run))
OBJECTS_hot := $(filter-out $(OBJECTS_small) $(OBJECTS_cold),$(call objects_in,shim tracer tools))

PRECOMPILED := $(BUILD)/obj/precompiled
$(OBJECTS_small) $(PRECOMPILED)/small.hpp.gch: private OPTIMISE := -Os
$(OBJECTS_cold) $(PRECOMPILED)/cold.hpp.gch: private OPTIMISE := -Og

# Of a template's many copies the linker keeps the first, which should be a hot one.
hot_first = $(filter-out $(OBJECTS_small) $(OBJECTS_cold),$1) $(filter $(OBJECTS_small) $(OBJECTS_cold),$1)

# GCC compiles a file with the flags that its precompiled header was made with, and ignores others without a word. So
# each kind has a header of its own, and a file that is given flags of its own goes without. Such flags are declared
# `private`, to keep them from the header.
USUAL_FLAGS := $(CODE_FLAGS) $(CXXFLAGS)
header_flags = $(if $(filter-out $(USUAL_FLAGS),$(CODE_FLAGS) $(CXXFLAGS)),,-include $1 -fpch-preprocess)

# These set up a library in their own way before they include it, or use too little of any to gain.
WITHOUT_HEADER := $(call objects,tracer/base/fmt.cpp tracer/base/log.cpp tools/main.cpp) \
    $(call objects_in,tools/demo tools/container/entrypoint)

define use_header
$(filter-out $(WITHOUT_HEADER),$(OBJECTS_$1)): $(PRECOMPILED)/$1.hpp.gch
$(filter-out $(WITHOUT_HEADER),$(OBJECTS_$1)): private HEADER_FLAGS = $$(call header_flags,$(PRECOMPILED)/$1.hpp)
endef

# clang has a format of its own, and a sanitized build's flags differ from file to file.
ifeq ($(findstring clang,$(CXX))$(SANITIZE),)
$(foreach kind,hot small cold,$(eval $(call use_header,$(kind))))
endif

$(PRECOMPILED)/%.hpp.gch: mk/precompiled.hpp | $(if $(TOOLCHAIN),$(BUILD)/plain.specs)
	$(call step,CXX)
	$Qcp $< $(basename $@)
	$(COMPILE) -x c++-header -c $(basename $@) -o $@

# Without this, ccache keeps nothing that was compiled with a precompiled header.
export CCACHE_SLOPPINESS ?= pch_defines,time_macros,include_file_mtime,include_file_ctime
