// Who holds a card's memory. NVML is loaded on demand, on a thread of its own, since it can hang.
#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <map>
#include <memory>
#include <tuple>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard {
namespace {

constexpr std::chrono::seconds patience(5);
/// The loader's lock may be held by the very thread that is waiting, or by one that is waiting for it.
constexpr std::chrono::milliseconds patience_with_loader(250);
constexpr size_t most_holders = 256;

class Nvml {
public:
    Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {}

    bool loaded() const { return library_ != nullptr; }
    template <class... Arguments>
    int call(const char* name, Arguments... arguments) const {
        const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
        return function != nullptr ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
    }

private:
    void* library_;
};

using fact::Holder;

/// The unsuffixed queries are used because the size of the later ones' entries varies between drivers.
std::map<pid_t, Holder> listed_holders(const Nvml& nvml, nvmlDevice_t device) {
    std::map<pid_t, Holder> holders;
    for (const std::string_view kind : {"Graphics", "Compute", "MPSCompute"}) {
        std::vector<nvmlProcessInfo_v1_t> entries(4 * most_holders);
        auto count = static_cast<unsigned>(entries.size());
        const std::string query = fmt::format("nvmlDeviceGet{}RunningProcesses", kind);
        if (nvml.call(query.c_str(), device, &count, entries.data()) != NVML_SUCCESS) continue;
        for (const auto& entry : std::span(entries).first(std::min<size_t>(count, entries.size()))) {
            // A process in several lists holds its memory once.
            Holder& holder = holders[static_cast<pid_t>(entry.pid)];
            holder.pid = static_cast<pid_t>(entry.pid);
            holder.graphics = kind == "Graphics";
            if (entry.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE)) {
                holder.bytes = std::max<uint64_t>(holder.bytes.value_or(0), entry.usedGpuMemory);
            }
        }
    }
    return holders;
}

bool has_open(pid_t pid, std::string_view node) {
    const std::string directory = fmt::format("/proc/{}/fd/", pid);
    return std::ranges::any_of(list_directory(directory),
                               [&](const std::string& fd) { return read_link(directory + fd) == node; });
}

/// Whether the local process with this pid can be the one that NVML means.
bool uses_a_gpu(pid_t pid, bool have_context) {
    const std::string maps = read_file(fmt::format("/proc/{}/maps", pid), 16 << 20);
    if (!maps.empty())
        return contains(maps, "/dev/nvidia") || std::ranges::any_of(split(maps, "\n"), is_driver_library);
    // Another user's cannot be looked into. Pids are right if this is the kernel's first pid namespace.
    return !have_context && read_link("/proc/self/ns/pid") == "pid:[4026531836]";
}

void identify(Holder& holder) {
    const pid_t pid = holder.pid;
    const auto status = process_status(pid);
    struct stat directory{};
    if (!status || stat(fmt::format("/proc/{}", pid).c_str(), &directory) != 0) return;
    holder.name = status->name;
    holder.parent = status->parent;
    passwd entry{};
    passwd* user = nullptr;
    std::vector<char> buffer(16384);
    getpwuid_r(directory.st_uid, &entry, buffer.data(), buffer.size(), &user);
    holder.user = user != nullptr ? user->pw_name : fmt::format("user {}", directory.st_uid);
    if (status->state == 'T' || status->state == 't') holder.state = Holder::State::stopped;
    if (status->state == 'Z') holder.state = Holder::State::zombie;
    const bool related =
        (status->parent == getppid() && getpgid(pid) == getpgrp()) || pid == getppid() || status->parent == getpid();
    if (related) holder.role = Holder::Role::same_job;
}

struct Inquiry {
    std::string uuid;
    bool have_context;
    Occupancy found;
    enum class Stage : uint8_t { waiting_for_loader, asking, given_up };
    std::atomic<Stage> stage = Stage::waiting_for_loader;

    bool move_on_to(Stage next) {
        Stage first = Stage::waiting_for_loader;
        return stage.compare_exchange_strong(first, next);
    }

    void add_holders(const Nvml& nvml, nvmlDevice_t device, uint64_t used) {
        const auto holders = listed_holders(nvml, device);
        const bool our_namespace = holders.contains(getpid());
        uint64_t explained = 0;
        for (const auto& [pid, listed] : holders) {
            if (found.holders.size() >= most_holders) break;
            Holder& holder = found.holders.emplace_back(listed);
            holder.self = pid == getpid();
            if (our_namespace || uses_a_gpu(pid, have_context)) identify(holder);
            if (holder.name) explained += holder.bytes.value_or(0);
        }
        // NVML misses a process that only keeps the device open, such as the child of a killed job.
        unsigned minor = 0;
        if (explained >= used / 2 || nvml.call("nvmlDeviceGetMinorNumber", device, &minor) != NVML_SUCCESS) return;
        const std::string node = fmt::format("/dev/nvidia{}", minor);
        if (access(node.c_str(), F_OK) != 0) return;
        for (const std::string& name : list_directory("/proc")) {
            const auto pid = parse_integer<pid_t>(name);
            if (!pid || *pid == getpid() || holders.contains(*pid) || found.holders.size() >= most_holders) continue;
            if (has_open(*pid, node)) identify(found.holders.emplace_back(Holder{.pid = *pid}));
        }
    }

    void ask(const Nvml& nvml) {
        fact::Nvml& card = found.card;
        char driver[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = {};
        if (nvml.call("nvmlSystemGetDriverVersion", +driver, unsigned{sizeof driver}) == NVML_SUCCESS)
            card.driver = driver;
        if (unsigned count = 0; nvml.call("nvmlDeviceGetCount_v2", &count) == NVML_SUCCESS) card.gpus = count;
        if (uuid.empty()) return;

        // CUDA's ordinals are not NVML's indices, so the two are joined by UUID.
        nvmlDevice_t device = nullptr;
        if (nvml.call("nvmlDeviceGetHandleByUUID", ("GPU-" + uuid).c_str(), &device) != NVML_SUCCESS &&
            nvml.call("nvmlDeviceGetHandleByUUID", ("MIG-" + uuid).c_str(), &device) != NVML_SUCCESS) {
            card.error = "NVML does not list this GPU";
            return;
        }
        nvmlMemory_t memory{};
        if (nvml.call("nvmlDeviceGetMemoryInfo", device, &memory) == NVML_SUCCESS) {
            card.total = memory.total;
            card.free = memory.free;
        }
        if (int mode = 0; nvml.call("nvmlDeviceGetComputeMode", device, &mode) == NVML_SUCCESS)
            card.compute_mode = mode;
        card.no_context = !have_context;
        add_holders(nvml, device, memory.used);
    }

    void run() {
        // Any lookup takes the loader's lock.
        std::ignore = dlsym(RTLD_DEFAULT, "malloc");
        if (!move_on_to(Stage::asking)) return;
        const Nvml nvml;
        const int status = nvml.loaded() ? nvml.call("nvmlInit_v2") : NVML_ERROR_LIBRARY_NOT_FOUND;
        if (status != NVML_SUCCESS) {
            found.card.error =
                nvml.loaded() ? fmt::format("NVML did not start (error {})", status) : "NVML is not installed";
            return;
        }
        ask(nvml);
        nvml.call("nvmlShutdown");
    }
};

void* inquire(void* argument) try {
    const std::unique_ptr<std::shared_ptr<Inquiry>> inquiry(static_cast<std::shared_ptr<Inquiry>*>(argument));
    (*inquiry)->run();
    return nullptr;
} catch (const std::exception&) {
    return nullptr;
}

/// Joins the thread if so.
bool ends_within(pthread_t thread, std::chrono::nanoseconds time) {
    const std::lldiv_t end =
        std::lldiv((std::chrono::system_clock::now().time_since_epoch() + time).count(), std::nano::den);
    const timespec deadline{end.quot, end.rem};
    return pthread_timedjoin_np(thread, nullptr, &deadline) == 0;
}

}  // namespace

Occupancy probe_nvml(const std::string& uuid, bool have_context) {
    static constinit std::atomic<bool> has_hung = false;
    const auto unknown = [](const char* why) { return Occupancy{.card = {.error = why}}; };
    if (has_hung) return unknown("NVML did not answer");

    const auto inquiry = std::make_shared<Inquiry>(uuid, have_context);
    auto share = std::make_unique<std::shared_ptr<Inquiry>>(inquiry);
    // The thread must not receive a signal that was meant for the host.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const bool started = pthread_create(&thread, nullptr, inquire, share.get()) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!started) return unknown("no thread could be started to ask NVML");
    std::ignore = share.release();

    if (ends_within(thread, patience_with_loader)) return std::move(inquiry->found);
    if (inquiry->move_on_to(Inquiry::Stage::given_up)) {
        pthread_detach(thread);
        return unknown("NVML could not be loaded while another library was loading");
    }
    if (ends_within(thread, patience)) return std::move(inquiry->found);
    pthread_detach(thread);
    has_hung = true;
    return unknown("NVML did not answer");
}

}  // namespace cuguard
