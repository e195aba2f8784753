# The page that `report --html` writes, which is built into the command. To use another plotly.js:
# `make PLOTLY_JS=.../site-packages/plotly/package_data/plotly.min.js`, from `pip install plotly`.

PAGE := $(BUILD)/obj/tools/report/page/assets.o
PLOTLY_LICENSE := $(BUILD)/share/licenses/cuguard/plotly.js/LICENSE

all: $(PLOTLY_LICENSE)
$(COMMAND): $(PAGE)

$(PAGE): $(wildcard tools/report/page/*) $(BUILD)/gen/plotly.min.js
	$(call step,AS)
	$Q$(CXX) -Wa,-I$(BUILD)/gen -c tools/report/page/assets.S -o $@

$(BUILD)/gen/plotly.min.js: $(or $(PLOTLY_JS),scripts/envs/charts.txt)
	$(call step,COPY)
	$Qcp $(or $(PLOTLY_JS),"$$(scripts/deps charts)"/lib/python3.??/site-packages/plotly/package_data/plotly.min.js) $@ || \
	    { echo 'Name the file with PLOTLY_JS=.../plotly.min.js; `pip install plotly` has one.' >&2; exit 1; }

$(PLOTLY_LICENSE): tools/report/page/plotly.LICENSE
	$(call step,COPY)
	$Qcp $< $@

# fmt turns FMT_COMPILE into a plain string for an analyser, and Printer::print cannot pass that on.
$(BUILD)/tidy/tools/dump/lines.ok: private CPPFLAGS += -U__clang_analyzer__

.PHONY: test-viewers
test-viewers: all hosts
	$Q$(subst scripts/deps test,scripts/deps viewers,$(PYTEST)) tests/viewers $(ARGS)
