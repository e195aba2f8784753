// The rules that blame libraries. Each table has evidence for its cause, and then evidence that only looks like it.
#include <catch2/catch_test_macros.hpp>

#include "tests/unit/scene.hpp"

namespace cuguard::test {
namespace {

using enum CallId;
using fact::Copy;
using fact::Library;

Scene on_a_full_card() { return Scene().allocates(5600 * MiB); }

TEST_CASE("mixed-libraries", "[rules]") {
    const Library pip{"/env/site-packages/nvidia/cudnn/lib/libcudnn.so.9.1.0"};
    const Library stray{"/opt/old/libcudnn_graph.so.9.0.0"};
    const Library plain{"/usr/lib/libcudnn.so.9"};
    const Library elsewhere{"/opt/conda/lib/libcudnn_graph.so.9"};
    const std::string link_error = "/opt/old/libcudnn_ops.so.9: undefined symbol: _ZN5cudnn3foo";
    check({
        {"two versions",
         Scene().with_variable("LD_LIBRARY_PATH", "/lib:/opt/old/").fails_vaguely().with(pip).with(stray),
         "mixed-libraries",
         {"(version 9.1.0) came by way of a pip package", "(version 9.0.0) came by way of LD_LIBRARY_PATH",
          "take /opt/old out of"}},
        {"two versions on a full card",
         on_a_full_card().fails_vaguely().with(pip).with(stray),
         "mixed-libraries",
         {"remove one of the two"}},
        {"two directories",
         Scene().fails_vaguely().with(plain).with(elsewhere),
         "mixed-libraries (likely)",
         {"a conda package", "the loader's search path"}},
        {"cuBLAS and cuBLASLt",
         Scene()
             .fails(cublasCreate_v2, cublas_status::not_initialised)
             .with(Library{"/a/libcublas.so.12.1.3"})
             .with(Library{"/b/libcublasLt.so.12.4.5"}),
         "mixed-libraries"},
        {"the loader says so",
         Scene().cannot_load("libcudnn_ops.so.9", link_error).with(pip),
         "mixed-libraries (likely)",
         {"undefined symbol", "libcudnn.so.9.1.0 is loaded"}},
        {"cuDNN 8 says so",
         Scene().fails(cudnnCreate, cudnn8_status::version_mismatch),
         "mixed-libraries",
         {"cuDNN found"}},
        {"cuDNN 9 says so", Scene().fails(cudnnCreate, cudnn9_status::version_mismatch), "mixed-libraries"},
        {"two directories on a full card", on_a_full_card().fails_vaguely().with(plain).with(elsewhere),
         "pool-preallocation"},
        {"one version in two directories",
         Scene().fails_vaguely().with(pip).with(Library{"/opt/libcudnn_graph.so.9.1.0"}), "unknown"},
        {"two major versions", Scene().fails_vaguely().with(pip).with(Library{"/opt/libcudnn_ops_infer.so.8.9.7"}),
         "unknown"},
        {"another library's parts",
         Scene().fails(cublasCreate_v2, cublas_status::not_initialised).with(pip).with(stray), "unknown"},
        {"a part is missing as well", Scene().cannot_load("libcudnn_ops.so.9").fails_vaguely().with(pip).with(stray),
         "library-not-found"},
        {"the same number from cuBLAS", Scene().fails(cublasCreate_v2, cudnn8_status::version_mismatch), "unknown"},
    });
}

TEST_CASE("library-not-found", "[rules]") {
    const auto lacks_cudnn_8 = [] { return Scene().cannot_load("libcudnn.so.8"); };
    const std::string lacks_zlib = "libz.so.1: cannot open shared object file: No such file or directory";
    check({
        {"nowhere on disk",
         lacks_cudnn_8(),
         "library-not-found (likely)",
         {"could not load libcudnn.so.8", "No version of it", "package that has libcudnn.so.8,"}},
        {"off the path",
         lacks_cudnn_8().with(Copy{"/new/libcudnn.so.9"}).with(Copy{"/old/libcudnn.so.8.9.7"}),
         "library-not-found (likely)",
         {"export LD_LIBRARY_PATH=/old:"}},
        {"only another major version",
         lacks_cudnn_8().with(Copy{"/new/libcudnn.so.9"}),
         "library-not-found (likely)",
         {"On disk: /new/libcudnn.so.9", "!export"}},
        {"it lacks one of its own",
         Scene().cannot_load("libcudnn.so.8", lacks_zlib),
         "library-not-found (likely)",
         {"install libz.so.1, which it needs"}},
        {"two are missing",
         lacks_cudnn_8().cannot_load("libcublas.so.11"),
         "library-not-found (likely)",
         {"libcudnn.so.8 was asked for", "libcublas.so.11 was asked for"}},
        {"a part, on a full card",
         on_a_full_card().cannot_load("libcudnn_ops.so.9").fails_vaguely(),
         "library-not-found",
         {"cudnnCreate failed", "!dlopen"}},
        {"cuDNN aborts",
         Scene().dies_inside(cudnnCreate).cannot_load("libcudnn_graph.so.9"),
         "library-not-found",
         {"cudnnCreate never returned"}},
        {"cuDNN says so",
         Scene().fails(cudnnCreate, cudnn9_status::sublibrary_loading_failed),
         "library-not-found",
         {"sub-libraries"}},
        {"the next name loads", lacks_cudnn_8().with(fact::Load{"libcudnn.so.9"}), ""},
        {"the GPU is used without it", lacks_cudnn_8().allocates(MiB), ""},
        {"another library was missing", Scene().cannot_load("libnccl.so.2").allocates(5600 * MiB).fails_vaguely(),
         "pool-preallocation"},
        {"another version was loaded instead",
         lacks_cudnn_8().allocates(5600 * MiB).fails_vaguely().with(Library{"/new/libcudnn.so.9"}),
         "pool-preallocation"},
        {"it ran without the part, and out of memory",
         Scene()
             .cannot_load("libcudnn_adv.so.9")
             .allocates(5600 * MiB)
             .inside(cuMemAlloc_v2, cuda_status::out_of_memory, GiB)
             .fails_vaguely(),
         "pool-preallocation"},
    });
}

TEST_CASE("gpu-unsupported", "[rules]") {
    const fact::Device pascal{.total = Scene::card_size, .name = "GTX 1060", .capability = 61};
    const Library recent{.path = "/pip/libcudnn_graph.so.9", .version = "9.11.0"};
    const Library earlier{.path = "/pip/libcudnn_graph.so.9", .version = "9.10.2"};
    check({
        {"cuDNN 9 says so",
         Scene().with(pascal).fails(cudnnCreate, cudnn9_status::arch_mismatch).with(recent),
         "gpu-unsupported",
         {"GTX 1060 has compute capability 6.1", "from 9.11 on it needs 7.5"}},
        {"cuDNN 8 says so",
         Scene().fails(cudnnCreate, cudnn8_status::arch_mismatch),
         "gpu-unsupported",
         {"cuDNN has no code"}},
        {"cuBLAS says so", Scene().fails(cublasCreate_v2, cublas_status::arch_mismatch), "gpu-unsupported"},
        {"cuBLASLt says so", Scene().fails(cublasLtCreate, cublas_status::arch_mismatch), "gpu-unsupported"},
        {"cuSOLVER says so", Scene().fails(cusolverDnCreate, cusolver_status::arch_mismatch), "gpu-unsupported"},
        {"cuSPARSE says so", Scene().fails(cusparseCreate, cusolver_status::arch_mismatch), "gpu-unsupported"},
        {"the driver says so", Scene().inside(cuMemAlloc_v2, cuda_status::no_binary_for_gpu).fails_vaguely(),
         "gpu-unsupported"},
        {"a release that has dropped the card", Scene().with(pascal).fails_vaguely().with(recent),
         "gpu-unsupported (likely)"},
        {"its handle is made, and the job fails",
         Scene().with(pascal).doubts({.unsupported = true}).with(recent).exits(1), "gpu-unsupported (likely)"},
        {"its handle is made, and the job ends well",
         Scene().with(pascal).doubts({.unsupported = true}).with(recent).exits(0), ""},
        {"the release before", Scene().with(pascal).fails_vaguely().with(earlier), "unknown"},
        {"a newer card", Scene().fails_vaguely().with(recent), "unknown"},
        {"an old card that is full", on_a_full_card().with(pascal).fails_vaguely().with(recent), "pool-preallocation"},
        {"cuSOLVER's number from cuDNN", Scene().fails(cudnnCreate, cusolver_status::arch_mismatch), "unknown"},
    });
}

TEST_CASE("cudnn-rejected", "[rules]") {
    const auto thrown_away = [] { return Scene().doubts({.destroyed = "TensorFlow"}); };
    const Library old{"/usr/lib/libcudnn.so.8.1.0"};
    check({
        {"nothing more is known", thrown_away(), "cudnn-rejected", {"TensorFlow destroyed the handle at once"}},
        {"it shadows a newer one",
         thrown_away().with(old).with(Copy{"/pip/libcudnn.so.8.9.7"}),
         "cudnn-rejected",
         {"cuDNN 8.1.0 is loaded from /usr/lib", "It shadows /pip/libcudnn.so.8.9.7"}},
        {"the other copies are no better",
         thrown_away()
             .with(old)
             .with(Copy{"/a/libcudnn.so.8.0.5"})
             .with(Copy{"/b/libcudnn.so.9"})
             .with(Copy{"/usr/lib/libcudnn.so.8"}),
         "cudnn-rejected",
         {"!shadows"}},
        {"another handle is made and kept", thrown_away().calls(cudnnCreate), ""},
        {"the job ends well", thrown_away().exits(0), ""},
    });
}

}  // namespace
}  // namespace cuguard::test
