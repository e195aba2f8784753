"""A short seeded run of each fuzz target. FUZZ_SECONDS makes it a long one."""

import os
import re

import pytest
from hosts.programs import greedy, holding
from support import BUILD, DEMO, HOSTS, ROOT, environment, execute

FILLS = ROOT / "tests/frameworks/scenarios/torch_fills.py"
SECONDS = int(os.environ.get("FUZZ_SECONDS", "0"))
SEEDS = {
    "size": ["512M", "1.5 GiB", "50%", "0"],
    "time": ["30s", "1.5 min", "500ms"],
    "card": [
        "6gb",
        "24gb,gpus=2,others=20G,cc=8.6",
        "name=x,hide=libcudnn+libcuda,nvml=hang,cudnn-version=9.1.0,exclusive=yes",
    ],
}


def trace_seeds(guard):
    """Real traces, less their schema: with each kind of evidence, a pool and a checkpoint, and in each format."""
    jobs = [
        guard.run([DEMO]),
        guard.run([HOSTS / "native", "greedy"], "--limit 10% --retry 1ms"),
        guard.run([holding, 9000]),
        *(guard.run(greedy, "--stacks python --retry 1ms", card) for card in ("others=5500M", "hide=libcudnn_graph")),
        guard.run([environment("pytorch") / "bin/python", FILLS, "kept_models"], "--tensors all --stacks python"),
        guard.run([HOSTS / "native", "churn", 2500], "--max-trace 64K"),
    ]
    files = [*(job.files[0] for job in jobs), *sorted((ROOT / "tests/fixtures").glob("*.trace"))]
    return [(data := file.read_bytes())[:128] + data[8192:] for file in files]


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.parametrize("target", ["trace", *SEEDS])
def test_fuzz(guard, tmp_path, target):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(trace_seeds(guard) if target == "trace" else map(str.encode, SEEDS[target])):
        (corpus / str(number)).write_bytes(seed)
    length = f"-max_total_time={SECONDS}" if SECONDS else f"-runs={3000 if target == 'trace' else 20000}"
    caps = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=256", f"-artifact_prefix={BUILD}/fuzz/{target}-"]
    result = execute([BUILD / "fuzz/fuzzer", "-seed=1", length, *caps, corpus], timeout=None, FUZZ_TARGET=target)
    assert result.returncode == 0, result.stderr[-6000:]
    print(target, re.search(r"Done \d+ runs.*", result.stderr)[0])
