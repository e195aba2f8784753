#include "tracer/state/tensor_book.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "tracer/diagnosis/growth.hpp"
#include "tracer/diagnosis/thresholds.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard::test {
namespace {

/// A pool in which each statement has one site, of the same number.
class Job {
public:
    uint64_t take(uint32_t statement, uint64_t bytes) {
        const uint32_t site = book.site_of({.stack = statement, .statement = statement, .line = statement});
        book.request(site, bytes, std::exchange(last_statement_, statement) != statement);
        book.grant(next_address_, site, bytes, 0, 0);
        return std::exchange(next_address_, next_address_ + bytes);
    }
    void take_briefly(uint32_t statement, uint64_t bytes) { book.release(take(statement, bytes)); }
    /// As `variable = ...` does.
    void replace(uint64_t& variable, uint32_t statement, uint64_t bytes) {
        book.release(std::exchange(variable, take(statement, bytes)));
    }

    std::optional<Growth> leak() const { return growth_in(book.snapshot().pool, threshold::rises_of_leak); }

    /// The board as a reader of the trace would get it.
    std::vector<PoolSummary> board_as_read() const {
        std::vector<uint8_t> rows;
        for (const Link* link = store_.newest_chain()->start; link != nullptr; link = link->next) {
            rows.insert(rows.end(), link->chunk->records(), link->chunk->records() + link->chunk->used);
        }
        return read_board(rows);
    }

private:
    Store store_{{}, 64 * MiB};
    Board board_{store_};
    uint64_t next_address_ = 0x1000;
    uint32_t last_statement_ = 0;

public:
    TensorBook book{board_, 0, PoolKind::pytorch, 0};
};

std::map<uint32_t, Tally> by_stack(const PoolSummary& pool, Tally TensorSite::* share) {
    std::map<uint32_t, Tally> tallies;
    for (const TensorSite& site : pool.sites) {
        if ((site.*share).count > 0) tallies[site.stack] = site.*share;
    }
    return tallies;
}

}  // namespace

TEST_CASE("property: the board has what each site holds, and held at the peak") {
    std::mt19937 random(GENERATE(1U, 2U, 3U));
    Job job;
    std::vector<std::tuple<uint64_t, uint32_t, uint64_t>> live;
    std::map<uint32_t, Tally> now;
    std::map<uint32_t, Tally> at_peak;
    uint64_t allocated = 0;
    uint64_t peak = 0;
    for (int step = 0; step < 3000; ++step) {
        if (live.empty() || random() % 100 < (step < 2000 ? 55U : 40U)) {
            const auto stack = static_cast<uint32_t>(1 + random() % 150);
            const uint64_t bytes = 512 * (1 + random() % 99);
            live.emplace_back(job.take(stack, bytes), stack, bytes);
            now[stack] = {now[stack].bytes + bytes, now[stack].count + 1};
            allocated += bytes;
            if (allocated > peak) at_peak = now;
            peak = std::max(peak, allocated);
        } else {
            std::swap(live[random() % live.size()], live.back());
            const auto [address, stack, bytes] = live.back();
            live.pop_back();
            job.book.release(address);
            now[stack] = {now[stack].bytes - bytes, now[stack].count - 1};
            if (now[stack].count == 0) now.erase(stack);
            allocated -= bytes;
        }
    }
    const PoolSummary pool = job.board_as_read().at(0);
    CHECK(std::pair(pool.allocated, pool.peak_allocated) == std::pair(allocated, peak));
    CHECK(by_stack(pool, &TensorSite::live) == now);
    CHECK(by_stack(pool, &TensorSite::at_peak) == at_peak);
}

TEST_CASE("a layout keeps the largest gaps") {
    Job job;
    std::vector<uint64_t> holes;
    for (uint64_t size = 1; size <= 3000; ++size) {
        job.take(1, 512);
        holes.push_back(job.take(1, size));
    }
    job.take(1, 512);
    for (const uint64_t hole : holes) job.book.release(hole);
    const std::vector<uint64_t> layout = job.book.snapshot().layout;
    CHECK(layout.size() == 2 * size_t{2049});
    CHECK(std::vector(layout.end() - 2, layout.end()) == std::vector<uint64_t>{3000, 512});
}

TEST_CASE("what piles up from step to step, and what only looks so") {
    Job job;
    uint64_t variable = 0;
    const auto steps = [&](int count, auto work) {
        for (int step = 1; step <= count; ++step) {
            job.take_briefly(1, MiB);
            work(step);
        }
    };

    SECTION("a kept output") {
        steps(50, [&](int) { job.take(2, 16 * MiB); });
        const Growth growth = job.leak().value_or(Growth{.steps = 1});
        CHECK(std::pair(growth.per_step(), growth.tensors) == std::pair(16 * MiB, growth.steps));
    }
    SECTION("a tensor that is concatenated onto") {
        steps(50, [&](int step) { job.replace(variable, 2, step * MiB); });
        CHECK(job.leak().value_or(Growth{.tensors = 1}).tensors == 0);
    }
    SECTION("a leak that is all freed at exit") {
        std::vector<uint64_t> kept;
        steps(50, [&](int) { kept.push_back(job.take(2, MiB)); });
        for (const uint64_t address : kept) job.book.release(address);
        CHECK(job.leak());
        job.take(3, MiB);
        CHECK_FALSE(job.leak());
    }
    SECTION("a loop that only allocates") {
        for (uint32_t step = 0; step < 50; ++step) job.take(1 + step % 2, MiB);
        CHECK_FALSE(job.leak());
    }
    SECTION("state that appears once") {
        steps(50, [&](int step) { step == 5 ? void(job.take(2, GiB)) : job.take_briefly(2, MiB); });
        CHECK_FALSE(job.leak());
    }
    SECTION("a size that doubles") {
        steps(12, [&](int step) { job.replace(variable, 2, MiB << step); });
        CHECK_FALSE(job.leak());
    }
    SECTION("batches that get larger") {
        steps(50, [&](int step) {
            job.take_briefly(2, 4 * MiB * step);
            job.replace(variable, 2, step * MiB);
        });
        CHECK_FALSE(job.leak());
    }
    SECTION("a second evaluation that collects as much as the first") {
        std::vector<uint64_t> kept;
        for (int evaluation = 0; evaluation < 2; ++evaluation) {
            for (const uint64_t address : std::exchange(kept, {})) job.book.release(address);
            steps(30, [&](int) { kept.push_back(job.take(2, MiB)); });
        }
        CHECK_FALSE(job.leak());
    }
}

TEST_CASE("a statement ends where a model or the framework begins") {
    constexpr std::string_view module = "/env/lib/python3.12/site-packages/torch/nn/modules/module.py";
    const PythonFrame script{"/home/train.py", "<module>", 7};
    const PythonFrame wrapper{module, "_wrapped_call_impl", 1};
    const auto origin = [](std::vector<PythonFrame> frames) { return tensor_origin_of({.python = std::move(frames)}); };
    const TensorOrigin plain = origin({script});

    const TensorOrigin in_layer =
        origin({{"/home/net.py", "forward", 3}, wrapper, {"/home/net.py", "forward", 9}, wrapper, script});
    CHECK(in_layer.statement == plain.statement);
    CHECK(in_layer.line != plain.line);
    CHECK(in_layer.layer_frame == 1U);

    const TensorOrigin moved = origin({{module, "_apply", 5}, {module, "cuda", 2}, script});
    CHECK(std::tuple(moved.statement, moved.marks_steps, plain.marks_steps) ==
          std::tuple(plain.statement, false, true));

    const PythonFrame decorator{"/env/lib/python3.12/site-packages/torch/utils/_contextlib.py", "decorate_context", 4};
    CHECK(origin({{"/home/train.py", "evaluate", 20}, decorator, script}).statement !=
          origin({{"/home/train.py", "evaluate", 21}, decorator, script}).statement);
}

}  // namespace cuguard::test
