#include "tracer/base/log.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <memory>
#include <string>

#include "tracer/base/system.hpp"

namespace cuguard {
namespace {

/// A file with no name of its own, and the settings that log to it.
struct LogFile {
    std::unique_ptr<FILE, int (*)(FILE*)> file{std::tmpfile(), std::fclose};
    Settings settings{.log_file = "/proc/self/fd/" + std::to_string(fileno(file.get()))};

    std::string content() const { return read_file(settings.log_file); }
};

TEST_CASE("a write says whether it was written") {
    const LogFile target;
    const Log log(target.settings, 1);
    CHECK(log.write(LogLevel::warn, "kept"));
    CHECK_FALSE(log.write(LogLevel::info, "unwanted"));
    CHECK(target.content() == "cuguard: kept\n");

    CHECK_FALSE(Log({.log_file = "/dev/full"}, 1).write(LogLevel::warn, "lost"));
}

TEST_CASE("a write takes less than half of a 16 KiB stack") {
    constexpr size_t size = 64 * KiB;
    constexpr char paint = 0x55;
    auto* stack = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::fill_n(stack, size, paint);

    struct Work {
        LogFile target;
        const char* frame = nullptr;
    } work;
    const auto write = [](void* argument) -> void* {
        Work& given = *static_cast<Work*>(argument);
        given.frame = static_cast<const char*>(__builtin_frame_address(0));
        Log(given.target.settings, 1).write(LogLevel::warn, std::string(20000, 'x'));
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, size);
    pthread_t thread{};
    REQUIRE(pthread_create(&thread, &attributes, write, &work) == 0);
    pthread_join(thread, nullptr);

    const char* deepest = std::find_if(stack, stack + size, [](char byte) { return byte != paint; });
    CHECK(work.target.content().size() > 20000);
    CHECK(work.frame - deepest < 8192);
    munmap(stack, size);
}

}  // namespace
}  // namespace cuguard
