"""Causes other than a lone pool, under real frameworks, and silence when nothing is wrong."""

import pytest
from outcomes import CUDNN_FAILURE, assert_fails, assert_trains, on


@on("tensorflow-2.14")
def test_the_verdict_names_the_users_line_and_an_ignored_spelling(scenario):
    text = scenario.guarded("", "keras_misspelt_growth.py").verdict("pool-preallocation")
    assert "TensorFlow took 5100 MiB of this 5911 MiB card in one allocation, at keras_fit.py:" in text
    assert "TF_FORCE_GPU_ALLOW_GROWTH is 'True', which TensorFlow does not take for 'true'" in text


@on("tensorflow-2.14", "tensorflow-2.6")
def test_tensorflow_with_no_loadable_cudnn(scenario):
    scenario.card += ",hide=libcudnn"
    assert "libcudnn.so.8 was asked for and did not load" in scenario.preloaded("keras_fit.py").verdict(
        "library-not-found"
    )


@on("tensorflow-2.14", "tensorflow-2.6")
def test_tensorflow_with_an_older_cudnn_than_it_was_built_for(scenario):
    scenario.card += ",cudnn-version=8.0.5"
    job = scenario.guarded("--growth", "keras_fit.py")
    assert_fails(job, "Loaded runtime CuDNN library: 8.0.5")
    assert "cuDNN 8.0.5 is loaded from" in job.verdict("cudnn-rejected")


@on("tensorflow-cupy")
def test_one_frameworks_pool_starves_anothers_handle(scenario):
    scenario.card += ",cublas-first=600M"
    job = scenario.guarded("", "tensorflow_then_cupy.py")
    assert_fails(job, "CUBLAS_STATUS_ALLOC_FAILED")
    text = job.verdict("pool-preallocation")
    assert "TensorFlow took" in text
    assert "at tensorflow_then_cupy.py:7." in text
    assert "The call was made at tensorflow_then_cupy.py:8." in text
    assert_trains(scenario.guarded("--fix", "tensorflow_then_cupy.py"))


@on("tensorflow-2.6")
def test_a_pool_that_grew_is_not_called_preallocated(scenario):
    job = scenario.guarded("--growth", "keras_fit.py --fill")
    assert_fails(job, CUDNN_FAILURE)
    text = job.verdict("card-filled")
    assert "--fix" in text and "smaller batch" not in text


@on("pytorch")
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_a_handle_beside_a_full_cache_is_idle_cache(scenario, allocator):
    job = scenario.guarded("", "torch_first_use.py backward --fill", PYTORCH_CUDA_ALLOC_CONF=allocator)
    text = job.verdict("idle-cache")
    assert "The call was made at torch_first_use.py:" in text
    assert "torch.cuda.empty_cache()" in text
    assert job.unrecovered[0]["stack"]["python"] == []
    assert job.unrecovered[0]["stack"]["thread"].startswith("pt_autograd")


@pytest.mark.parametrize(
    ("scenario", "script"),
    [
        ("tensorflow-2.14", "keras_fit.py --growth"),
        ("tensorflow-2.6", "keras_fit.py --growth"),
        ("pypi-tensorflow", "keras_fit.py --growth"),
        ("pypi-tensorflow-2.1", "session_pooling.py --growth"),
        ("pytorch", "torch_capacity.py"),
        ("pypi-torch", "torch_capacity.py"),
        ("jax", "jax_matmul.py"),
        ("cupy", "cupy_matmul.py --fill --free-pool"),
    ],
    indirect=["scenario"],
)
def test_a_healthy_run_prints_nothing(scenario, script):
    job = scenario.guarded("", script).ok()
    assert (job.said, job.unrecovered) == ("", [])
    assert any(call["call"] in ("cudnnCreate", "cublasCreate_v2") for call in job.calls)


@on("pytorch")
def test_a_job_that_fails_for_reasons_of_its_own_gets_no_gpu_cause(scenario):
    job = scenario.guarded("", "torch_capacity.py --give-up")
    assert (job.returncode, job.said, job.unrecovered) == (1, "", [])
    assert [failure["call"] for failure in job.report["failures"]] == ["pool allocation"]
