# How any C++ file is compiled and linked. `make V=1` shows the commands; `make CXX_LAUNCHER=ccache` caches them.

CUDNN_HOME ?= $(CUDA_HOME)
CUDA_LIB := $(firstword $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib))
CUDNN_LIB := $(firstword $(wildcard $(CUDNN_HOME)/lib64 $(CUDNN_HOME)/lib))

PACKAGES := spdlog fmt nlohmann_json CLI11 libunwind catch2
PACKAGE_INCLUDES := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags-only-I $(PACKAGES)))
package_libdir = $(shell $(PKG_CONFIG) --variable=libdir $1)

# What clang-tidy needs too.
SOURCE_FLAGS = -std=c++20 -I. -I$(BUILD)/gen -isystem $(CUDA_HOME)/include $(PACKAGE_INCLUDES) $(CPPFLAGS) \
    -DCUGUARD_VERSION='"$(VERSION)"' -DFMT_USE_LOCALE=0 -DSPDLOG_FMT_EXTERNAL \
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
# Assertions are off unless ASSERTIONS is set, as it is for the builds that only tests use.
CODE_FLAGS = $(if $(ASSERTIONS),,-DNDEBUG) -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -ffunction-sections -fdata-sections \
    -ffile-prefix-map=$(CURDIR)=. $(if $(TOOLCHAIN),-ffile-prefix-map=$(TOOLCHAIN)=toolchain)

# Shipped files carry their own C++ runtime, and none of its symbols is visible. The conda compiler's own
# specs would add its prefix to every search path.
PLAIN_SPECS := $(if $(TOOLCHAIN),-specs=$(BUILD)/plain.specs)
SEALED := $(PLAIN_SPECS) -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,--gc-sections,--as-needed,--build-id
SYSTEM_LIBS := -pthread -ldl -lrt

$(BUILD)/plain.specs: $(BUILD)/toolchain.mk
	@$(CXX) -dumpspecs | sed -n '/^\*link_command:/,/^$$/p' > $@

Q := $(if $V,,@)
# Starts a recipe: says what is being made, and makes its directory.
step = @mkdir -p $(@D) $(if $V,,&& echo '  $1 $(patsubst $(BUILD)/%,%,$@)')
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $1))

COMPILE = $Q$(CXX_LAUNCHER) $(CXX) $(SOURCE_FLAGS) $(CODE_FLAGS) $(CXXFLAGS) $(OPTIMISE) $(if $(WERROR),-Werror)

$(BUILD)/obj/%.o: %.cpp | $(if $(TOOLCHAIN),$(BUILD)/plain.specs)
	$(call step,CXX)
	$(COMPILE) $(HEADER_FLAGS) -MMD -MP -c $< -o $@

# $(call sources,DIRECTORY ...) lists the C++ and assembly files at any depth.
sources = $(foreach entry,$(wildcard $(addsuffix /*,$1)),$(filter %.cpp %.S,$(entry)) $(call sources,$(entry)))
