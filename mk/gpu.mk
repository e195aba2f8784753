# The checks on a real GPU. `make gpu-check ARGS='torch*'` passes ARGS to them; docs/verification.md has the rest.

.PHONY: gpu-check gpu-kit

PYTHON ?= python3
GPU_KIT := $(BUILD)/cuguard-gpu-kit

gpu-check: all
	$Q$(PYTHON) tests/gpu/gpu_check.py --prefix $(BUILD) --output $(BUILD)/gpu-check.json $(ARGS)

gpu-kit: all
	$Qrm -rf $(GPU_KIT)
	$Q$(INSTALL) $(GPU_KIT)
	$Qcp --parents tests/gpu/*.py tests/frameworks/scenarios/*.py tests/hosts/sim_api.py $(GPU_KIT)
	$Qln -s tests/gpu/gpu_check.py $(GPU_KIT)/gpu-check
	$Qtar -C $(BUILD) --owner=0 --group=0 -czf $(GPU_KIT).tar.gz $(notdir $(GPU_KIT))
	$Qrm -rf $(GPU_KIT) && du -h $(GPU_KIT).tar.gz

test test-frameworks: gpu-kit
