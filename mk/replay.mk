# The trace that `cuguard replay --example` opens.

all: $(BUILD)/share/cuguard/example.trace

$(BUILD)/share/cuguard/example.trace: tests/fixtures/example.trace
	$Qinstall -D -m 644 $< $@
