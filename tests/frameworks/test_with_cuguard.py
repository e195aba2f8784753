"""cuguard names the cause of a framework's failure on the simulated card, and prevents it."""

from outcomes import CUDNN_FAILURE, assert_fails, assert_trains, on

KERAS = ("tensorflow-2.14", "tensorflow-2.6", "pypi-tensorflow")


@on(*KERAS)
def test_a_keras_failure_is_explained_with_true_figures(scenario):
    # TensorFlow leaves 500 MiB at this compute capability, so its pool is 7000 - 300 - 150 - 500.
    scenario.card = "6gb,size=7000M,others=300M,context=150M"
    result = scenario.guarded("", "keras_fit.py")
    assert_fails(result, CUDNN_FAILURE)
    for words in ["cause: pool-preallocation", "TensorFlow", "6050 MiB", "7000 MiB"]:
        assert words in result.said

    report = result.report
    assert report["simulated"]
    assert {(failure["call"], failure["cause"], failure["recovered"]) for failure in report["failures"]} == {
        ("cudnnCreate", "pool-preallocation", False)
    }
    assert max(process["peak_bytes"] for process in report["processes"]) >= 6050 << 20


@on(*KERAS)
def test_fix_makes_keras_train(scenario):
    result = scenario.guarded("--fix", "keras_fit.py")
    assert_trains(result)
    assert "cause:" not in result.said


@on("tensorflow-2.14", "tensorflow-2.6")
def test_the_preloaded_library_alone_makes_keras_train(scenario):
    assert_trains(scenario.preloaded("keras_fit.py", CUGUARD_FIX=1))


@on("pypi-tensorflow-1.13", "pypi-tensorflow-2.1")
def test_an_old_tensorflow_is_explained_and_cured(scenario):
    assert_fails(scenario.guarded("", "session_pooling.py"), "cuguard: cause: pool-preallocation")
    assert_trains(scenario.guarded("--fix", "session_pooling.py"))


@on("jax")
def test_growth_cures_jax(scenario):
    greedy = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.85"}
    assert_fails(scenario.guarded("", "jax_matmul.py", **greedy), "cuguard: cause: pool-preallocation")
    assert_trains(scenario.guarded("--growth", "jax_matmul.py", **greedy))
