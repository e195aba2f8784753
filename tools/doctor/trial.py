"""A trial in the user's Python environment, from 3.6 on: trial.py list|plain|FRAMEWORK CUDNN_CHECK...

Only the framework knows which copy of a library it loads, so it is asked for a convolution and a matrix product.
"""

import ctypes
import glob
import importlib.util
import json
import os
import platform
import re
import struct
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

# The names of each library under each major version of CUDA, newest first.
SONAMES: Dict[str, Dict[str, List[str]]] = json.loads(os.environ["DOCTOR_SONAMES"])
RTLD_DI_SERINFO, RTLD_DI_SERINFOSIZE = 4, 5


def tell(topic: str, **fields: object) -> None:
    words = [topic] + [str(word).replace("\t", " ").replace("\n", " ") for field in fields.items() for word in field]
    with open(os.environ["DOCTOR_FACTS"], "a", encoding="utf-8", errors="surrogateescape") as facts:
        facts.write("\t".join(words) + "\n")


def loaded_files() -> List[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        return sorted({line[line.index("/") :].rstrip("\n") for line in maps if "/" in line and ".so" in line})


def tell_libraries() -> None:
    for path in [path for path in loaded_files() if os.path.basename(path).startswith(("libcu", "libn"))]:
        tell("loaded", path=path)


def in_packages(pattern: str) -> List[str]:
    return [path for entry in sys.path for path in sorted(glob.glob(os.path.join(glob.escape(entry), pattern)))]


def search_path(module: Optional[str]) -> List[str]:
    """Where the loader says that it looks on behalf of a module, before it turns to the system's libraries."""
    dlinfo, handle = ctypes.CDLL("libdl.so.2").dlinfo, ctypes.c_void_p(ctypes.CDLL(module)._handle)
    header = ctypes.create_string_buffer(32)
    dlinfo(handle, RTLD_DI_SERINFOSIZE, header)
    size, count = struct.unpack_from("NI", header)
    info = ctypes.create_string_buffer(header.raw, max(size, 32))
    dlinfo(handle, RTLD_DI_SERINFO, info)
    paths = [os.fsdecode(ctypes.string_at(struct.unpack_from("P", info, 16 + 16 * i)[0])) for i in range(count)]
    chosen = [entry.rstrip("/") for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    return [path for path in paths if path in chosen or not path.startswith(("/lib", "/usr/lib"))]


def every_soname(stem: str) -> List[str]:
    return list(dict.fromkeys(name for names in SONAMES[stem].values() for name in names))


def load(names: List[str], directories: List[str]) -> Optional[ctypes.CDLL]:
    paths = [os.path.join(directory, name) for directory in directories for name in names]
    for candidate in [path for path in paths if os.path.exists(path)][:1] or names:
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            print(error)
    return None


def load_as(module: str, cuda: str, cudnn: List[str]) -> None:
    """Without a GPU a framework never loads its libraries, so they are found as its module would find them."""
    wanted = {stem: SONAMES[stem].get(cuda, [f"{stem}.so.{cuda}"]) for stem in ("libcudart", "libcublas")}
    for stem, names in {**wanted, "libcudnn": cudnn}.items():
        if not any(f"/{stem}.so" in path for path in loaded_files()):
            load(names, search_path(module))


def begin(name: str, version: str, for_cuda: object) -> None:
    tell("framework", name=f"{name} {version}")
    tell_libraries()
    if not for_cuda:
        tell("cpu-only")
        sys.exit(0)


def try_torch() -> None:
    torch = import_module("torch")
    begin("PyTorch", torch.__version__, torch.version.cuda)
    images = torch.ones(8, 8, 8, 8).cuda()
    torch.nn.functional.conv2d(images @ images, images)
    torch.cuda.synchronize()


def tensorflow_needs(build: Dict[str, Any]) -> Tuple[str, List[str]]:
    """The major version of CUDA, or an empty string, and the names that its cuDNN may have."""
    if "cuda_version" in build:
        return str(build["cuda_version"]).split(".")[0], ["libcudnn.so." + str(build["cudnn_version"]).split(".")[0]]
    # Recent wheels say it only in their requirements.
    texts = [Path(path).read_text("utf-8") for path in in_packages("tensorflow-*.dist-info/METADATA")]
    found = re.search(r"Requires-Dist: nvidia-cudnn-cu(\d+)", "".join(texts))
    return found[1] if found else "", every_soname("libcudnn")


def try_tensorflow() -> None:
    tf = import_module("tensorflow").compat.v1
    begin("TensorFlow", tf.__version__, tf.test.is_built_with_cuda())
    try:
        with tf.Graph().as_default(), tf.device("/gpu:0"):
            images = tf.placeholder(tf.float32, (8, 8, 8, 8))
            result = tf.nn.conv2d(tf.matmul(images, images), images, [1, 1, 1, 1], "SAME")
            tf.Session().run(result, {images: import_module("numpy").ones((8, 8, 8, 8))})
    except Exception:
        cuda, cudnn = tensorflow_needs(getattr(tf.sysconfig, "get_build_info", dict)())
        for module in [path for path in loaded_files() if "/libtensorflow_framework" in path and cuda][:1]:
            load_as(module, cuda, cudnn)
        raise


def try_jax() -> None:
    plugins = in_packages("jax_plugins/xla_cuda*/xla_cuda_plugin.so")
    jax = import_module("jax")
    begin("JAX", jax.__version__, plugins or in_packages("jaxlib/cuda/*.so"))
    try:
        images = jax.device_put(import_module("numpy").ones((8, 8, 8, 8), "float32"), jax.devices("gpu")[0])
        jax.lax.conv(images @ images, images, (1, 1), "SAME").block_until_ready()
    except Exception:
        for module in plugins[-1:]:
            load_as(module, os.path.dirname(module)[-2:], every_soname("libcudnn"))
        raise


def try_cupy() -> None:
    cupy = import_module("cupy")
    begin("CuPy", cupy.__version__, True)
    import_module("cupy.cublas")
    matrix = cupy.asarray(import_module("numpy").ones((8, 8), "float32"))
    matrix @ matrix
    cupy.cuda.Device().synchronize()


def try_plain() -> None:
    """As a wheel that does not insist on its own copies would load them."""
    directories = search_path(getattr(import_module("_ctypes"), "__file__", None)) + in_packages("nvidia/*/lib")
    creates = {"libcublas": "cublasCreate_v2", "libcudnn": "cudnnCreate"}
    libraries = {stem: load(every_soname(stem), directories) for stem in creates}
    tell_libraries()
    # With a context there already, its cost is not taken for the first handle's.
    driver, context = load(every_soname("libcuda"), []), ctypes.c_void_p()
    if driver is None or driver.cuInit(0) != 0 or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) != 0:
        raise RuntimeError("no context")
    driver.cuCtxSetCurrent(context)
    failed = []
    for stem, library in libraries.items():
        if library is None or getattr(library, creates[stem])(ctypes.byref(ctypes.c_void_p())) != 0:
            failed.append(stem)
    # After the other library's handle, a failed load counts as one that the program shrugged off.
    for stem in failed:
        load(every_soname(stem), directories)
    if failed:
        raise RuntimeError("no handle from " + " or ".join(failed))


FRAMEWORKS = {"torch": try_torch, "tensorflow": try_tensorflow, "jax": try_jax, "cupy": try_cupy}


def list_environment() -> None:
    tell("python", version=platform.python_version(), path=sys.executable)
    for path in [*in_packages("nvidia/*/lib"), *in_packages("torch/lib"), os.path.join(sys.prefix, "lib")]:
        tell("directory", path=path)
    for name in FRAMEWORKS:
        spec = importlib.util.find_spec(name)
        # A directory that an uninstalled package left behind has no origin.
        if spec is not None and spec.has_location:
            tell("installed", name=name)


def check_cudnn_parts() -> None:
    """Loads the parts that a convolution would have loaded, which need not come from beside the first."""
    for cudnn in [ctypes.CDLL(path) for path in loaded_files() if "/libcudnn.so" in path]:
        for function in sys.argv[2:]:
            if hasattr(cudnn, function) and getattr(cudnn, function)() != 0:
                tell("mismatch", call=function)
            tell_libraries()


def main(step: str) -> int:
    if step == "list":
        list_environment()
        return 0
    status = 0
    try:
        FRAMEWORKS.get(step, try_plain)()
        tell("ready")
    except Exception as error:
        tell("error", text=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
        status = 1
    tell_libraries()
    if status != 0 or step == "plain":
        check_cudnn_parts()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
