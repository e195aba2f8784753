# What is installed beside the programs, `make install`, and the tarball and wheel of `make dist`.

.PHONY: install dist test-packaging

PREFIX ?= /usr/local
SHARE := $(BUILD)/share

$(BUILD)/lib/cuguard/entrypoint: $(call objects,tools/container/entrypoint/main.cpp)
	$(call step,LINK)
	$Q$(CXX) $^ -o $@ $(SEALED) -static

$(SHARE)/man/man1/cuguard.1: SUBCOMMAND := manual
$(SHARE)/bash-completion/completions/cuguard: SUBCOMMAND := completion bash
$(SHARE)/zsh/site-functions/_cuguard: SUBCOMMAND := completion zsh
$(SHARE)/fish/vendor_completions.d/cuguard.fish: SUBCOMMAND := completion fish
PRINTED := $(addprefix $(SHARE)/,man/man1/cuguard.1 bash-completion/completions/cuguard zsh/site-functions/_cuguard \
    fish/vendor_completions.d/cuguard.fish)

$(PRINTED): $(COMMAND)
	$(call step,GEN)
	$Q$< $(SUBCOMMAND) > $@

DOCUMENTS := $(addprefix $(SHARE)/doc/cuguard/,$(wildcard LICENSE README.md docs/*.md licenses/*))
CONTAINER_FILES := $(patsubst scripts/container/%,$(SHARE)/cuguard/%,$(wildcard scripts/container/*))

$(DOCUMENTS): $(SHARE)/doc/cuguard/%: %
	$Qinstall -D -m 644 $< $@

$(CONTAINER_FILES): $(SHARE)/cuguard/%: scripts/container/%
	$Qinstall -D -m 644 $< $@

all: $(BUILD)/lib/cuguard/entrypoint $(PRINTED) $(DOCUMENTS) $(CONTAINER_FILES)

INSTALL = scripts/packaging/install $(BUILD) $(shell $(CXX) -print-prog-name=strip)

# Through the environment, a path may hold any character.
install: export TARGET := $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~,$(HOME),$(PREFIX)),$(PREFIX))
install: all
	$Q$(INSTALL) "$$TARGET"

DIST := $(BUILD)/dist
RELEASE := cuguard-$(VERSION)-linux-x86_64

dist: all
	$Qrm -rf $(DIST)
	$Q$(INSTALL) $(DIST)/$(RELEASE)
	$Qtar -C $(DIST) --sort=name --owner=0 --group=0 --numeric-owner -czf $(DIST)/$(RELEASE).tar.gz $(RELEASE)
	$QSTAGED_PREFIX=$(DIST)/$(RELEASE) "$$(scripts/deps dist)"/bin/python -B -m hatchling build -t wheel -d $(DIST)
	$Qrm -r $(DIST)/$(RELEASE)

# Needs root, and the programs that scripts/packaging/test-packages lists.
test-packaging: dist
	$Q$(PYTEST) tests/packaging $(ARGS)
