# The library and the command, laid out in $(BUILD) as an installed prefix.

TRACER := $(BUILD)/obj/libtracer.a

$(TRACER): $(call objects,$(wildcard tracer/*.cpp tracer/*/*.cpp))
	$(call step,AR)
	$Qrm -f $@ && $(shell $(CXX) -print-prog-name=ar) rcs $@ $^
