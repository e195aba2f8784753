"""On the simulated card each framework fails in its own words, and its own cure works. cuguard's library is absent."""

import pytest
from outcomes import CUDNN_FAILURE, assert_fails, assert_trains, on


@on("tensorflow-2.14", "tensorflow-2.6", "pypi-tensorflow")
def test_keras_needs_memory_growth(scenario):
    assert_fails(scenario.plain("keras_fit.py"), CUDNN_FAILURE)
    assert_trains(scenario.plain("keras_fit.py --growth"))


@on("tensorflow-2.6")
def test_keras_trains_unaided_where_tensorflow_leaves_more_room(scenario):
    scenario.card = "24gb"
    assert_trains(scenario.plain("keras_fit.py"))


@on("pypi-tensorflow-1.13", "pypi-tensorflow-2.1")
def test_a_session_needs_memory_growth(scenario):
    assert_fails(scenario.plain("session_pooling.py"), CUDNN_FAILURE)
    assert_trains(scenario.plain("session_pooling.py --growth"))


@on("pytorch")
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("matmul", "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        ("convolution", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
        ("backward", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    ],
)
def test_pytorch_needs_its_cache_emptied(scenario, step, words, allocator):
    script = f"torch_first_use.py {step} --fill"
    assert_fails(scenario.plain(script, PYTORCH_CUDA_ALLOC_CONF=allocator), words)
    assert_trains(scenario.plain(f"{script} --empty-cache", PYTORCH_CUDA_ALLOC_CONF=allocator))


@on("pypi-torch")
def test_the_pytorch_wheel_needs_its_cache_emptied_for_cudnn(scenario):
    assert_fails(scenario.plain("torch_first_use.py convolution --fill"), "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
    assert_trains(scenario.plain("torch_first_use.py convolution --fill --empty-cache"))


@on("pypi-torch")
def test_the_pytorch_wheel_retries_cublas_by_itself(scenario):
    assert_trains(scenario.plain("torch_first_use.py matmul --fill"))
    scenario.card += ",recovers=no"
    assert_fails(scenario.plain("torch_first_use.py matmul --fill"), "CUBLAS_STATUS_ALLOC_FAILED")


@on("pytorch", "pypi-torch")
def test_pytorch_trains_on_an_empty_card(scenario):
    assert_trains(scenario.plain("torch_first_use.py backward"))


@on("jax")
def test_jax_starves_cublas_at_a_high_fraction(scenario):
    greedy = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.85"}
    assert_trains(scenario.plain("jax_matmul.py"))
    assert_fails(scenario.plain("jax_matmul.py", **greedy), "failed to create cublas handle")
    assert_trains(scenario.plain("jax_matmul.py", XLA_PYTHON_CLIENT_PREALLOCATE="false", **greedy))


@on("cupy")
def test_cupy_needs_its_pool_freed(scenario):
    assert_trains(scenario.plain("cupy_matmul.py"))
    assert_fails(scenario.plain("cupy_matmul.py --fill"), "CUBLAS_STATUS_ALLOC_FAILED")
    assert_trains(scenario.plain("cupy_matmul.py --fill --free-pool"))
