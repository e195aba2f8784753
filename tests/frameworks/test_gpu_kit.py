"""The kit's framework checks run on the simulated card, so that no GPU time goes on a mistake in one of them."""

import pytest
from kit import Kit
from support import environment


@pytest.mark.parametrize(
    ("name", "checks"),
    [
        ("pytorch", ["torch-graph", "torch-loader", "reclaim-torch-matmul", "limit-torch", "pool-torch"]),
        ("jax", ["jax", "growth-jax", "pool-jax"]),
        ("cupy", ["cupy"]),
        ("tensorflow-2.6", ["growth-tensorflow"]),
    ],
)
def test_the_checks_pass(tmp_path, name, checks):
    kit = Kit(tmp_path)
    result = kit.run("--sim", "24gb", "--python", environment(name) / "bin/python", *checks, HOME=tmp_path)
    assert kit.named("pass") == set(checks), result.stdout + result.stderr
