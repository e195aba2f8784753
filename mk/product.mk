# The library and the command, laid out in $(BUILD) as an installed prefix.

TRACER := $(BUILD)/obj/libtracer.a

$(TRACER): $(call objects,$(call sources,tracer))
	$(call step,AR)
	$Qrm -f $@ && $(shell $(CXX) -print-prog-name=ar) rcs $@ $(call hot_first,$^)

$(BUILD)/obj/tracer/calls/status.o: $(BUILD)/gen/status_names.inc
$(BUILD)/gen/status_names.inc: scripts/status-names
	$(call step,GEN)
	$Qscripts/status-names $(CXX) $(SOURCE_FLAGS) > $@

SHIM := $(BUILD)/lib/libcuguard.so
UNWINDER := $(BUILD)/lib/cuguard/unwind.so

all: $(SHIM) $(UNWINDER)

$(BUILD)/obj/shim/record/hooks.o: private CXXFLAGS += -fno-exceptions

$(BUILD)/obj/%.o: %.S
	$(call step,AS)
	$Q$(CXX) -I. -MMD -MP -c $< -o $@

# See shim/heap.hpp. A sanitizer's own heap finds more faults.
OWN_HEAP := $(if $(SANITIZE),,$(patsubst %,-Xlinker --wrap=%,malloc realloc free))

# libdl must be loaded even if nothing imports from it: before glibc 2.34 it has the real dlsym.
$(SHIM): $(call objects,$(call sources,shim)) $(TRACER) shim/exports.map scripts/hide-from-musl
	$(call step,LINK)
	$Q$(CXX) -shared $(filter %.o %.a,$^) -o $@ $(SEALED) $(OWN_HEAP) -Wl,--version-script=shim/exports.map,-Bsymbolic \
	    -Wl,-z,defs,-z,nodelete,-z,relro,-O1,--hash-style=gnu -pthread -Wl,--no-as-needed -ldl -Wl,--as-needed
	$Qscripts/hide-from-musl $(shell $(CXX) -print-prog-name=readelf) $@

# The copy gets a soname of its own, of the same length, so that it never stands in for a libunwind of the host's.
$(UNWINDER):
	$(call step,COPY)
	$QLC_ALL=C sed 's/libunwind\.so\.8/cuguard-unwind/g' $(call package_libdir,libunwind)/libunwind.so.8 > $@

COMMAND := $(BUILD)/bin/cuguard
COMMAND_SOURCES := $(filter-out %.S tools/sim/% tools/demo/% tools/container/entrypoint/%,$(call sources,tools))
BUNDLED := $(BUILD)/lib/cuguard/deps
LIBDW := $(call package_libdir,libdw)/libdw.so.1

all: $(COMMAND)

$(BUILD)/obj/tools/doctor/trial.o: tools/doctor/trial.py

$(COMMAND): $(call objects,$(COMMAND_SOURCES)) $(SIM_CLIENT_OBJECTS) $(TRACER) $(BUNDLED)/libdw.so.1
	$(call step,LINK)
	$Q$(CXX) $(call hot_first,$^) $(TRACER) $(BUNDLED)/libdw.so.1 $(BUNDLED)/libelf.so.1 -o $@ $(SEALED) \
	    -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib/cuguard/deps',-rpath-link,$(BUNDLED) $(SYSTEM_LIBS)

# libdw and what it needs beyond glibc travel with the command.
$(BUNDLED)/libdw.so.1:
	$(call step,COPY)
	$Qcp -L $(LIBDW) $$(ldd $(LIBDW) | awk '$$1 ~ /^lib(elf|z|zstd|lzma|bz2)\./ {print $$3}') $(@D)

.PHONY: demo
demo: $(COMMAND) $(SHIM) $(UNWINDER) $(DEMO_PARTS)
	$Qscripts/demo $(BUILD)
