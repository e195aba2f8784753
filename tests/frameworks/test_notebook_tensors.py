"""PyTorch's tensors in a real Jupyter kernel."""

import json

from support import ROOT, cuguard, environment, execute, output_of

FUNCTION = """def keep():
    kept.append(torch.empty(200 << 20, dtype=torch.uint8, device="cuda"))
"""


def test_tensors_are_named_by_the_cell_that_made_them(tmp_path):
    jupyter, traces = environment("jupyter"), tmp_path / "traces"
    # Both environments have the same Python.
    (kernel,) = jupyter.glob("lib/python3.??/site-packages")
    home = {"HOME": tmp_path, "XDG_DATA_HOME": None, "TMPDIR": tmp_path, "PYTHONPATH": kernel}
    python = environment("pypi-torch") / "bin/python"
    added = cuguard("jupyter", "--sim", "6gb,cc=8.6", "-o", traces, "--python", python, **home)
    assert added.returncode == 0, added.stderr

    # The tensors come out of a block that another cell left in the cache, so their own cell makes no CUDA call.
    start = "import torch\nkept = []\ntorch.empty(5500 << 20, dtype=torch.uint8, device='cuda').numel()"
    cells = [start, FUNCTION, "for _ in range(27): keep()", "torch.empty(1 << 30, dtype=torch.uint8, device='cuda')"]
    result = execute([jupyter / "bin/python", ROOT / "tests/hosts/kernel_client.py", "cuguard", *cells], **home)
    assert [cell["status"] for cell in json.loads(result.stdout)] == ["ok", "ok", "ok", "error"]
    (failure,) = json.loads(output_of("report", "--json", traces))["failures"]
    evidence = "\n".join(failure["evidence"])
    assert "cell 2, line 2" in evidence
    assert "cell 4, line 1" in evidence
