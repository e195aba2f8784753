#include "tools/sim/core/board.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>

#include "tools/sim/drift.hpp"
#include "tools/sim/environment.hpp"

namespace cuguard::sim {
namespace {

struct Slot {
    std::atomic<pid_t> pid;
    std::atomic<uint64_t> held[max_gpus];
};

struct Board {
    std::atomic<int> slots_used;
    std::atomic<int64_t> drift[max_gpus];
    Slot slots[max_processes];
};
static_assert(sizeof(Board) <= board_bytes);

// The bytes that are locked. A slot is claimed, then cleared of its last owner's figures, and only then live.
off_t claim_lock(int slot) { return slot; }
off_t live_lock(int slot) { return max_processes + slot; }
off_t gpu_lock(int gpu) { return 2 * max_processes + gpu; }

[[noreturn]] void give_up(const char* what, const char* why) {
    fprintf(stderr, "cuguard: simulated card: %s: %s\n", what, why);
    _exit(125);
}

/// Opens the memory file called `name` through any process that has it open: children often get no descriptors.
int open_memory_file(const std::string& name) {
    const std::string wanted = "/memfd:" + name + " (deleted)";
    int file = -1;
    for (const char* pattern : {"/proc/self/fd/*", "/proc/[0-9]*/fd/*"}) {
        glob_t links{};
        if (file < 0) glob(pattern, GLOB_NOSORT, nullptr, &links);
        for (size_t i = 0; i < links.gl_pathc && file < 0; ++i) {
            char target[PATH_MAX] = {};
            if (readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 && target == wanted) {
                file = open(links.gl_pathv[i], O_RDWR | O_CLOEXEC);
            }
        }
        globfree(&links);
    }
    if (file >= 0) return file;
    // Nobody has it open, so nobody holds memory.
    file = make_memory_file(name.c_str());
    fcntl(file, F_SETFD, FD_CLOEXEC);
    return file;
}

class SharedBoard {
public:
    SharedBoard() {
        const char* variable = getenv(board_variable);
        const std::string place = variable != nullptr ? variable : "cuguard-card-" + std::to_string(getpid());
        file_ =
            place.starts_with('/') ? open(place.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600) : open_memory_file(place);
        if (file_ < 0 || ftruncate(file_, board_bytes) != 0) give_up(place.c_str(), strerror(errno));
        void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
        if (memory == MAP_FAILED) give_up(place.c_str(), strerror(errno));
        board_ = static_cast<Board*>(memory);
    }

    bool lock(off_t byte, short type = F_WRLCK) const {
        flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
        return fcntl(file_, F_SETLK, &range) == 0;
    }

    /// This process's figure for `gpu`. A child that is forked after this cannot use CUDA, so it never asks.
    std::atomic<uint64_t>& own(int gpu) {
        std::call_once(claimed_, [this] { claim(); });
        return board_->slots[slot_].held[gpu];
    }

    std::atomic<int64_t>& drift(int gpu) const { return board_->drift[gpu]; }

    /// Counts what dead processes left behind too, and so needs no system call.
    uint64_t held_at_most(int gpu) const {
        uint64_t sum = 0;
        for (int slot = 0; slot < slots_used(); ++slot) sum += board_->slots[slot].held[gpu];
        return sum;
    }

    template <class Visit>
    void for_each_holder(int gpu, Visit visit) const {
        for (int slot = 0; slot < slots_used(); ++slot) {
            const Slot& entry = board_->slots[slot];
            if (entry.held[gpu] > 0 && is_live(slot)) visit(Holder{entry.pid, entry.held[gpu]});
        }
    }

private:
    int slots_used() const { return std::min<int>(board_->slots_used, max_processes); }

    bool is_live(int slot) const {
        if (slot == slot_ && board_->slots[slot].pid == getpid()) return true;
        flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = live_lock(slot), .l_len = 1};
        return fcntl(file_, F_GETLK, &range) == 0 && range.l_type != F_UNLCK;
    }

    void claim() {
        int slot = 0;
        while (!lock(claim_lock(slot))) {
            if (++slot == max_processes) give_up("no room for another process", strerror(errno));
        }
        for (auto& bytes : board_->slots[slot].held) bytes = 0;
        board_->slots[slot].pid = getpid();
        lock(live_lock(slot));
        for (int used = board_->slots_used; used <= slot;) board_->slots_used.compare_exchange_weak(used, slot + 1);
        slot_ = slot;
    }

    int file_;
    Board* board_;
    std::once_flag claimed_;
    std::atomic<int> slot_ = -1;
};

SharedBoard& board() {
    static SharedBoard shared;
    return shared;
}

uint64_t capacity(int gpu) {
    return std::max<int64_t>(static_cast<int64_t>(card().size - card().others) - board().drift(gpu), 0);
}

uint64_t held_bytes(int gpu) {
    uint64_t sum = 0;
    board().for_each_holder(gpu, [&](Holder holder) { sum += holder.bytes; });
    return sum;
}

bool has_room(int gpu, uint64_t bytes) {
    return board().held_at_most(gpu) + bytes <= capacity(gpu) || held_bytes(gpu) + bytes <= capacity(gpu);
}

const Card* read_card() {
    const char* text = getenv(card_variable);
    try {
        return new Card(parse_card(text != nullptr ? text : ""));
    } catch (const InputError& error) {
        give_up(card_variable, error.what());
    }
}

}  // namespace

const Card& card() {
    static const Card* const selected = read_card();  // Never destroyed: programs free memory while they exit.
    return *selected;
}

uint64_t free_bytes(int gpu) { return std::min(capacity(gpu) - std::min(capacity(gpu), held_bytes(gpu)), card().size); }

uint64_t others_bytes(int gpu) { return card().size - std::min(card().size, capacity(gpu)); }

bool take_bytes(int gpu, uint64_t bytes) {
    std::atomic<uint64_t>& own = board().own(gpu);
    // Post, then look again: of two processes that race for the last bytes at least one sees the other and backs off.
    while (bytes <= capacity(gpu) && has_room(gpu, bytes)) {
        own += bytes;
        if (has_room(gpu, 0)) return true;
        own -= bytes;
        usleep(getpid() % 97);
    }
    return false;
}

void return_bytes(int gpu, uint64_t bytes) { board().own(gpu) -= bytes; }

size_t list_holders(int gpu, std::span<Holder, max_processes> holders) {
    size_t count = 0;
    board().for_each_holder(gpu, [&](Holder holder) { holders[count++] = holder; });
    return count;
}

bool own_gpu(int gpu) { return board().lock(gpu_lock(gpu)); }
void disown_gpu(int gpu) { board().lock(gpu_lock(gpu), F_UNLCK); }

std::array<unsigned char, 16> uuid_of(int gpu) {
    // The first byte differs, as CUDA_VISIBLE_DEVICES accepts any unique prefix.
    return {
        static_cast<unsigned char>(0xa0 + gpu), 's', 'i', 'm', 'u', 'l', 'a', 't', 'e', 'd', '-', 'c', 'a', 'r', 'd'};
}

std::array<char, 41> uuid_text_of(int gpu) {
    std::array<char, 41> text = {"GPU"};
    char* end = text.data() + 3;
    const auto uuid = uuid_of(gpu);
    for (size_t i = 0; i < uuid.size(); ++i) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *end++ = '-';
        end += snprintf(end, 3, "%02x", uuid[i]);
    }
    return text;
}

SIM_API Level cuguard_sim_level(int gpu) {
    const int64_t drift = board().drift(gpu);
    return {static_cast<int64_t>(card().size - card().others - held_bytes(gpu)) - drift, drift};
}

SIM_API void cuguard_sim_set_drift(int gpu, int64_t drift) { board().drift(gpu) = drift; }

}  // namespace cuguard::sim
