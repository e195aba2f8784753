// What a library's name means, and where the library came from.
#include "tracer/calls/libraries.hpp"

#include <catch2/catch_test_macros.hpp>

#include "tracer/diagnosis/provenance.hpp"

namespace cuguard {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("a file's name says which library it is") {
    const LibraryName part = library_name("/torch.libs/libcudnn_ops-1a2b3c.so.9.1.0");
    CHECK(part.with_major() == "libcudnn_ops.so.9");
    CHECK(part.is_part_of(Api::cudnn));
    CHECK_FALSE(part.is(Api::cudnn));
    CHECK(library_name("libcublasLt.so.12").is_part_of(Api::cublas));
    CHECK(library_name("libcublas.so").with_major() == "libcublas.so");
    for (const char* path : {"libcuda.so", "/usr/lib/libcuda.so.550.54.15"}) CHECK(is_driver_library(path));
    for (const char* path : {"libcudart.so.12", "/libcuda.so/libc.so.6", "mylibcuda.so"})
        CHECK_FALSE(is_driver_library(path));
    for (const char* path : {"libnccl-net.so", "libcurl.so.4", "libcudnn.a"}) CHECK_FALSE(gpu_library(path));
}

TEST_CASE("only some names say which CUDA they were built for") {
    CHECK(library_name("libcudart.so.11.0").built_for_cuda() == 11000);
    CHECK(library_name("libcublasLt.so.14").built_for_cuda() == 14000);
    for (const char* path : {"libcusolver.so.11", "libcudnn.so.9", "libcublas.so", "libc.so.6"})
        CHECK_FALSE(library_name(path).built_for_cuda());
}

TEST_CASE("sonames are listed best first") {
    CHECK(sonames(Api::driver) == Names{driver_soname});
    CHECK(sonames(Api::cudnn) == Names{"libcudnn.so.9", "libcudnn.so.8", "libcudnn.so.7"});
    CHECK(sonames(Api::cudnn, 11) == Names{"libcudnn.so.8", "libcudnn.so.9", "libcudnn.so.7"});
    CHECK(sonames(Api::runtime, 11, 11) == Names{"libcudart.so.11.0"});
    CHECK(sonames(Api::cublas, 99) == sonames(Api::cublas));
    CHECK(sonames(Api::cublas, 0).empty());
    for (size_t i = 0; i < api_count; ++i) {
        const auto api = static_cast<Api>(i);
        CHECK(library_name(sonames(api).at(0)).is(api));
    }
}

TEST_CASE("where a library came from") {
    const struct {
        Provenance provenance;
        std::string source;
        std::string route;
    } rows[] = {
        {{"/usr/lib/libcudnn.so.9", ""}, "system", "the loader's search path"},
        {{"/opt/a/libcudnn.so.9", "/opt/b;/opt/a//"}, "LD_LIBRARY_PATH", "LD_LIBRARY_PATH"},
        {{"/opt/a/b/libcudnn.so.9", "/opt/a"}, "system", "the loader's search path"},
        {{"/conda/site-packages/nvidia/libcudnn.so.9", "", true}, "pip", "a pip package"},
        {{"/env/site-packages/nvidia/libcudnn.so.9", "/env/site-packages/nvidia"}, "pip", "LD_LIBRARY_PATH"},
        {{"/miniconda/lib/libcudnn.so.9", ""}, "conda", "a conda package"},
        {{"/env/lib/libcudnn.so.9", "", true}, "conda", "a conda package"},
        {{"/home/anaconda/lib/libcudnn.so.9", "", false}, "system", "the loader's search path"},
        {{"/site-packages/lib/cuguard/sim/libcudnn.so.9", ""}, "simulated", "the loader's search path"},
    };
    for (const auto& row : rows) {
        CHECK(std::string(row.provenance.source()) == row.source);
        CHECK(std::string(row.provenance.route()) == row.route);
    }
}

}  // namespace
}  // namespace cuguard
