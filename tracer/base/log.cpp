#include "tracer/base/log.hpp"

#define SPDLOG_NO_TLS
#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>
#include <unistd.h>

#include <csignal>

#include "tracer/base/standard_error.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

/// Writes without the SIGPIPE of a closed pipe or the SIGXFSZ of a size limit, either of which would end the host.
/// Returns whether all was written.
bool write_quietly(int fd, std::string_view text) {
    sigset_t fatal;
    sigset_t before;
    sigset_t pending;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    sigpending(&pending);
    while (!text.empty()) {
        const ssize_t written = ::write(fd, text.data(), text.size());
        if (written < 0 && errno == EINTR) continue;
        if (written > 0) {
            text.remove_prefix(written);
            continue;
        }
        const int raised = errno == EPIPE ? SIGPIPE : errno == EFBIG ? SIGXFSZ : 0;
        if (raised != 0 && sigismember(&pending, raised) == 0) {
            sigemptyset(&fatal);
            sigaddset(&fatal, raised);
            const timespec now{};
            sigtimedwait(&fatal, nullptr, &now);
        }
        break;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return text.empty();
}

/// A sink has no way to return a result through the logger.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool was_written = false;

/// Takes no lock: each message is one appending write.
class Sink final : public spdlog::sinks::sink {
public:
    explicit Sink(std::string path) : path_(std::move(path)) {}

    void log(const spdlog::details::log_msg& message) override {
        const std::string_view name(message.logger_name.data(), message.logger_name.size());
        std::string text;
        for (const std::string_view line : split({message.payload.data(), message.payload.size()}, "\n")) {
            text.append(name).append(": ").append(line).append("\n");
        }
        const StandardDescriptorsFilled filled(!path_.empty());
        const Descriptor file(
            path_.empty()
                ? -1
                : open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600));
        if (!path_.empty() && !file && !complained_.exchange(true)) {
            text.insert(0, fmt::format("{}: cannot write {}: {}\n", name, printable(path_), error_text(errno)));
        }
        if (file) {
            was_written = write_quietly(file.get(), text);
        } else if (descriptor_2_is_stderr()) {
            was_written = write_quietly(STDERR_FILENO, text);
        }
    }
    void flush() override {}
    void set_pattern(const std::string& /*pattern*/) override {}
    void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

private:
    std::string path_;
    std::atomic<bool> complained_ = false;
};

spdlog::level::level_enum to_spdlog(LogLevel level) {
    constexpr spdlog::level::level_enum levels[] = {spdlog::level::off, spdlog::level::warn, spdlog::level::info,
                                                    spdlog::level::trace};
    return levels[static_cast<size_t>(level)];
}

}  // namespace

Log::Log(const Settings& settings, int pid) : level_(settings.log) {
    std::string path = settings.log_file;
    for (size_t at = 0; (at = path.find("%p", at)) != path.npos;) path.replace(at, 2, std::to_string(pid));
    logger_ = std::make_unique<spdlog::logger>("cuguard", std::make_shared<Sink>(std::move(path)));
    logger_->set_level(to_spdlog(level_));
    logger_->set_error_handler([](const std::string&) {});
}

Log::~Log() = default;

bool Log::write(LogLevel level, std::string_view line) const {
    const Undisturbed undisturbed;
    was_written = false;
    logger_->log(to_spdlog(level), spdlog::string_view_t(line.data(), line.size()));
    return was_written;
}

bool Log::write(LogLevel level, std::span<const std::string> lines) const {
    std::string text;
    for (const std::string& line : lines) text.append(line).append("\n");
    return write(level, text);
}

}  // namespace cuguard
