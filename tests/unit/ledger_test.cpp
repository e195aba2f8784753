#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tests/unit/calls.hpp"

using namespace cuguard;
using test::make_call;
using enum CallId;

namespace {

struct Book : Ledger {
    void operator()(Call call) {
        call.start = call.start != 0 ? call.start : ++time;
        call.end = ++time;
        apply(call);
    }
    void operator()(CallId id, std::initializer_list<uint64_t> values) { (*this)(make_call(id, values)); }

    Ticks time = 0;
};

}  // namespace

TEST_CASE("an allocation counts once, however many layers it passes through") {
    Book book;
    Call inner = make_call(cuMemAlloc_v2, {0x1000, 512});
    inner.depth = 1;
    inner.flags = Call::layered;
    book(inner);
    book(cudaMalloc, {0x1000, 500});
    CHECK(book.live_bytes == 500);
    for (const uint64_t pointer : {0x0, 0x2000, 0x1000, 0x1000}) book(cudaFree, {pointer});
    CHECK(book.live_bytes == 0);
    CHECK(book.peak_bytes == 500);
}

TEST_CASE("a slow free takes nothing from those who have had its address since") {
    Book book;
    const auto during = [&](Ticks start, Ticks end, Call call) {
        call.start = start;
        call.end = end;
        book.apply(call);
    };
    during(1, 2, make_call(cudaMalloc, {0x1000, 1}));
    during(4, 5, make_call(cudaMalloc, {0x1000, 20}));
    during(6, 7, make_call(cudaFree, {0x1000}));
    during(8, 9, make_call(cudaMalloc, {0x1000, 300}));
    during(3, 10, make_call(cudaFree, {0x1000}));
    CHECK(book.live_bytes == 300);
}

TEST_CASE("shaped allocations") {
    CHECK(make_call(cudaMallocPitch, {1, 512, 100, 10}).bytes() == 5120);
    CHECK(make_call(cudaMalloc3D, {1, 512, 100, 10, 3}).bytes() == 15360);
    CHECK(make_call(cuArrayCreate_v2, {1, 100, 0, 0x20, 4}).bytes() == 1600);
    CHECK(make_call(cudaMallocArray, {1, 16, 16, 0, 0, 2, 10, 10, 0}).bytes() == 400);
    CHECK(make_call(cuMipmappedArrayCreate, {1, 4, 4, 0, 0x01, 1, 0, 9}).bytes() == 16 + 4 + 1);
}

TEST_CASE("VMM memory goes with its last reference") {
    Book book;
    book(cuMemCreate, {7, 2048, 1, 0, 1, 0, 0});
    book(cuMemCreate, {8, 2048, 1, 0, 1, 0, 0});
    book(cuMemMap, {0x10000, 2048, 0, 7, 0});
    book(cuMemMap, {0x10800, 2048, 0, 8, 0});
    book(cuMemRelease, {7});
    book(cuMemRetainAllocationHandle, {8, 0x10800});
    book(cuMemRelease, {8});
    CHECK(book.live_bytes == 4096);
    book(cuMemUnmap, {0x10000, 4096});
    CHECK(book.live_bytes == 2048);
    book(cuMemRelease, {8});
    CHECK(book.live_bytes == 0);

    book(cuMemImportFromShareableHandle, {9, 3, 1});
    book(cuMemMap, {0x20000, 2048, 0, 9, 0});
    CHECK(book.live_bytes == 0);
}

TEST_CASE("host memory is kept apart, and a free is credited to the allocation's GPU") {
    Book book;
    book(cuMemCreate, {7, 100, 1, 0, 3, 1, 0});
    book(cudaMallocHost, {0x3000, 10});
    book(cuMemPoolCreate, {0x50, 1, 0, 1, 2});
    book(cuMemAllocFromPoolAsync, {0x4000, 7, 0x50, 0});
    book(make_call(cudaMalloc, {0x1000, 500}, {1, 1, 0x200}));
    CHECK(book.host_bytes == 110);
    CHECK(book.gpus[2].live_bytes == 7);
    book(cudaFree, {0x1000});
    book(cudaFree, {0x3000});
    CHECK(book.gpus[1].live_bytes == 0);
    CHECK(book.host_bytes == 100);
}

TEST_CASE("a context takes its allocations with it, but not pooled ones or another's") {
    Book book;
    book(cuCtxCreate_v2, {0x200, 0, 0});
    book(make_call(cudaMalloc, {0x1000, 1}, {1, 0, 0x200}));
    book(cudaMalloc, {0x2000, 10});
    book(cudaMallocAsync, {0x3000, 100, 0});
    book(cudaDeviceReset, {});
    CHECK(book.live_bytes == 101);
    book(cuCtxDestroy_v2, {0x200});
    CHECK(book.live_bytes == 100);
}

TEST_CASE("an address that is handed out again before its free has returned") {
    Book book;
    book(cudaMalloc, {0x1000, 500});
    Call slow_free = make_call(cudaFree, {0x1000});
    slow_free.start = ++book.time;
    book(cudaMalloc, {0x1000, 30});
    book(slow_free);
    CHECK(book.live_bytes == 30);
    CHECK(book.peak_bytes == 500);
    book(cudaFree, {0x1000});
    CHECK(book.live_bytes == 0);
}

TEST_CASE("property: each site's share of the peak is what it held then") {
    for (unsigned seed = 0; seed < 50; ++seed) {
        std::mt19937 random(seed);
        Book book;
        std::map<uint64_t, std::pair<uint32_t, uint64_t>> live;
        std::map<uint32_t, uint64_t> at_peak;
        uint64_t peak = 0;
        for (int step = 0; step < 200; ++step) {
            const uint64_t pointer = 16 * (1 + random() % 30);
            Call call = make_call(live.contains(pointer) ? cudaFree : cudaMalloc, {pointer, 1 + random() % 1000});
            call.stack = static_cast<uint32_t>(random() % 5);
            if (live.erase(pointer) == 0) live[pointer] = {call.stack, call.bytes()};
            book(call);
            std::map<uint32_t, uint64_t> now;
            uint64_t total = 0;
            for (const auto& [at, held] : live) now[held.first] += held.second, total += held.second;
            if (total > peak) peak = total, at_peak = now;
        }
        REQUIRE(book.peak_bytes == peak);
        for (const Site& site : book.sites) REQUIRE(book.at_peak(site).bytes == at_peak[site.stack]);
    }
}

TEST_CASE("a handle is a library's first in each context, and again after that context has ended") {
    Book book;
    const Call on_gpu_0 = make_call(cudnnCreate, {0x10});
    const Call on_gpu_1 = make_call(cudnnCreate, {0x20}, {1, 1, 0x200});
    const Call in_own_context = make_call(cudnnCreate, {0x30}, {1, 0, 0x300});
    book(cuCtxCreate_v2, {0x300, 0, 0});
    book(on_gpu_0);
    book(cudnnDestroy, {0x10});
    CHECK(!book.is_first_handle(on_gpu_0));
    CHECK(book.is_first_handle(make_call(cublasCreate_v2, {})));
    CHECK(book.is_first_handle(on_gpu_1));
    CHECK(book.is_first_handle(in_own_context));

    book(on_gpu_1);
    book(in_own_context);
    book(cudaDeviceReset, {});
    CHECK(book.is_first_handle(on_gpu_0));
    CHECK(!book.is_first_handle(on_gpu_1));
    CHECK(!book.is_first_handle(in_own_context));
    book(cuCtxDestroy_v2, {0x300});
    CHECK(book.is_first_handle(in_own_context));
}

TEST_CASE("what handles cost, and what they allocate, is not the program's own") {
    Book book;
    Call create = make_call(cudnnCreate, {0x10});
    create.memory = {.total = 1000, .free_before = 900, .free_after = 600};
    Call announcement = create;
    announcement.flags = Call::started;
    Call inner = make_call(cuMemAlloc_v2, {0x2000, 40});
    inner.depth = 1;
    book(cudaMalloc, {0x1000, 100});
    for (const Call& call : {announcement, inner, create}) book(call);
    const Gpu& gpu = book.gpus[0];
    CHECK(std::tuple(gpu.live_bytes, gpu.own_bytes, gpu.handle_bytes, gpu.hidden_handle_bytes) ==
          std::tuple(140, 100, 300, 260));
    book(cudaDeviceReset, {});
    CHECK(std::tuple(gpu.live_bytes, gpu.own_bytes, gpu.handle_bytes, gpu.hidden_handle_bytes) ==
          std::tuple(0, 0, 0, 0));
}

TEST_CASE("a capture is open until its own stream ends it, or its context goes") {
    Book book;
    book(cuStreamBeginCapture_v2, {0x50, 0});
    book(make_call(cuStreamBeginCapture_v2_ptsz, {0, 0}, {2, 1, 0x200}));
    book(cuStreamEndCapture, {0x60, 0});
    book(cuStreamEndCapture_ptsz, {0, 0});
    CHECK(book.open_captures.size() == 2);
    Call spoilt = make_call(cuStreamEndCapture, {2, 0}, {2, 1, 0x200});
    spoilt.status = 901;
    book(spoilt);
    CHECK(book.open_captures.size() == 1);
    book(cudaDeviceReset, {});
    CHECK(book.open_captures.empty());
}
