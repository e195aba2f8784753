#include "tools/report/terminal.hpp"

#include <fmt/color.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>

#include "tools/report/holders.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

using namespace std::chrono_literals;
using Colour = fmt::terminal_color;

constexpr size_t members_shown = 16;
constexpr size_t verdicts_explained = 2;
constexpr size_t sites_shown = 4;
constexpr size_t stretches_shown = 6;
constexpr size_t bar_width = 16;

constexpr fmt::text_style bold = fmt::emphasis::bold;
constexpr fmt::text_style faint = fmt::emphasis::faint;

bool is_terminal(int descriptor) {
    const char* name = environment_value("TERM");
    return isatty(descriptor) != 0 && (name == nullptr || std::string_view(name) != "dumb");
}

bool wants_colour() {
    const char* no_colour = environment_value("NO_COLOR");
    return is_terminal(STDOUT_FILENO) && (no_colour == nullptr || *no_colour == '\0');
}

std::string cell(int64_t bytes) {
    return bytes == 0 ? "-" : bytes < 0 ? "-" + format_size(-static_cast<uint64_t>(bytes)) : format_size(bytes);
}

size_t columns_of(std::string_view text) {
    return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

fmt::text_style style_of_part(std::string_view kind) {
    if (kind == "tensors" || kind == "allocations") return fg(Colour::blue);
    if (kind == "idle") return fg(Colour::cyan);
    if (kind == "handles") return fg(Colour::yellow);
    if (kind == "free") return fg(Colour::green);
    return faint;
}

class Screen {
public:
    Screen(bool all, const FrameNamer& namer) : all_(all), namer_(namer) {}

    void print(const Overview& overview) const {
        fmt::print("{}{}\n\n", styled(bold, overview.title), overview.simulated ? " on a simulated card" : "");
        for (size_t place = 0; const MergedVerdict& verdict : overview.verdicts)
            print_verdict(verdict, all_ || place++ < verdicts_explained);
        for (const std::string& line : overview.outcome) fmt::print("{}\n", line);
        if (!overview.outcome.empty()) fmt::print("\n");

        for (const GrowthNotice& notice : overview.growth) print_growth(notice);

        const bool several = overview.members.size() > 1;
        if (several) print_members(overview.members);
        for (const Member& member : std::span(overview.members).first(all_ ? overview.members.size() : 1))
            print_memory(member, several ? member.name() + ", " : "");

        for (const std::string& line : overview.recovered) fmt::print("{}\n", styled(fg(Colour::yellow), line));
        for (const std::string& line : overview.interventions) fmt::print("{}\n", styled(fg(Colour::cyan), line));
        for (const std::string& line : overview.caveats) fmt::print("{}\n", line);
        fmt::print("{}\n", styled(faint, "For a timeline and flame graphs, add --html FILE."));
    }

private:
    std::string styled(fmt::text_style style, std::string_view text) const {
        return colour_ ? fmt::format(style, "{}", text) : std::string(text);
    }

    void print_verdict(const MergedVerdict& verdict, bool explain) const {
        const std::vector<std::string> lines = lines_of(verdict.first);
        fmt::print("{}\n{}\n", styled(bold | fg(Colour::red), lines[0]), styled(bold, lines[1]));
        for (size_t i = 2; explain && i < lines.size(); ++i)
            fmt::print("{}\n", i < 2 + verdict.first.evidence.size() ? lines[i] : styled(fg(Colour::green), lines[i]));
        if (!verdict.also.empty()) fmt::print("{}\n", verdict.also);
        fmt::print("\n");
    }

    void print_growth(const GrowthNotice& notice) const {
        fmt::print("{}\n", styled(fg(Colour::yellow), notice.text));
        for (const std::string& source : notice.sources) fmt::print("    {}\n", source);
        fmt::print("\n");
    }

    void print_members(const std::vector<Member>& members) const {
        const size_t shown = all_ ? members.size() : std::min(members.size(), members_shown);
        std::vector<std::vector<std::string>> rows{{std::begin(member_columns), std::end(member_columns)}};
        std::array<size_t, std::size(member_columns)> widths{};
        for (const Member& member : std::span(members).first(shown)) {
            rows.push_back(member.row());
            for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], columns_of(rows.back()[i]));
        }
        for (const auto& row : rows) {
            std::string line;
            for (size_t i = 0; i < widths.size(); ++i) {
                if (widths[i] == 0) continue;
                const std::string gap(std::max(widths[i], member_columns[i].size()) - columns_of(row[i]), ' ');
                line += "  " + (is_one_of(member_columns[i], "rank pid peak") ? gap + row[i] : row[i] + gap);
            }
            line.erase(line.find_last_not_of(' ') + 1);
            fmt::print("{}\n", &row == rows.data() ? styled(faint, line) : line);
        }
        if (shown < members.size()) fmt::print("  and {} more, which --all lists\n", members.size() - shown);
        fmt::print("\n");
    }

    void print_memory(const Member& member, const std::string& prefix) const {
        for (bool first = true; const int device : member.devices()) {
            const Holders holders(member, device, all_ ? SIZE_MAX : sites_shown, namer_);
            if (std::exchange(first, false) || all_) {
                fmt::print("{}\n", styled(bold, prefix + holders.title));
                print_tables(holders);
                print_courses(*member.trace, device);
                fmt::print("\n");
                continue;
            }
            std::vector<std::string> parts;
            parts.reserve(holders.parts.size());
            for (const Holders::Row& row : holders.parts) parts.push_back(row.label + " " + cell(row.bytes[0]));
            fmt::print("{} at its peak: {}\n", styled(bold, prefix + holders.title),
                       parts.empty() ? "nothing" : fmt::to_string(fmt::join(parts, ", ")));
        }
        const Ledger& ledger = member.state().ledger;
        if (ledger.host_peak_bytes > 0) {
            fmt::print("Pinned host memory: {} at its peak, {} {}\n", format_size(ledger.host_peak_bytes),
                       format_size(ledger.host_bytes), member.process().ended() ? "never freed" : "now");
        }
    }

    void print_tables(const Holders& holders) const {
        const auto cells = [&](size_t count, auto text) {
            std::string line;
            for (size_t i = 0; i < count; ++i)
                line += fmt::format("  {:>{}}", text(i), std::max<size_t>(holders.moments[i].name.size(), 10));
            return line;
        };
        const auto heading = [&](size_t count) {
            fmt::print("{}\n", styled(faint, cells(count, [&](size_t i) { return holders.moments[i].name; })));
        };
        const auto sizes = [&](const Holders::Row& row) {
            return cells(row.bytes.size(), [&](size_t i) { return cell(row.bytes[i]); });
        };

        const uint64_t total = holders.moments.front().breakdown.total;
        if (!holders.parts.empty()) heading(holders.measured);
        for (const Holders::Row& row : holders.parts) fmt::print("{}  {}{}\n", sizes(row), bar(row, total), row.label);
        if (!holders.note.empty()) fmt::print("  {}\n", holders.note);
        if (!holders.sites.empty()) heading(holders.moments.size());
        for (const Holders::Row& row : holders.sites) {
            const std::string figures = sizes(row);
            fmt::print("{}  {}{}\n", figures, row.label, row.detail.empty() ? "" : styled(faint, "  " + row.detail));
            if (!row.source.empty()) fmt::print("{:{}}    {}\n", "", figures.size(), styled(faint, row.source));
        }
    }

    /// Each pool over time, in a few columns.
    void print_courses(const Trace& trace, int device) const {
        for (const auto& [id, course] : trace.pool_history.courses) {
            const std::vector<PoolCourse::Stretch> stretches = course.coarser(stretches_shown);
            if (stretches.size() < 2 || stretches.front().sample.device != device) continue;
            std::string times;
            std::string tensors;
            std::string sizes;
            for (const auto& [time, sample, most_reserved] : stretches) {
                times += fmt::format("  {:>10}", "to " + format_time(trace.state.process.duration(time)));
                tensors += fmt::format("  {:>10}", format_size(sample.highest));
                sizes += fmt::format("  {:>10}", format_size(most_reserved));
            }
            const std::string_view framework = name_of(stretches.front().sample.kind);
            fmt::print("{}\n{}  {} tensors, at most\n{}  {} pool, at most\n", styled(faint, times), tensors, framework,
                       sizes, framework);
        }
    }

    /// The row's share of the card in its last column, in eighths of a character.
    std::string bar(const Holders::Row& row, uint64_t total) const {
        if (!colour_ || total == 0) return {};
        constexpr const char* eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
        const double share = std::clamp(static_cast<double>(row.bytes.back()) / static_cast<double>(total), 0.0, 1.0);
        const auto length = static_cast<size_t>(std::ceil(share * bar_width * 8));
        const std::string text = fmt::format("{:█<{}}{}", "", length / 8, eighths[length % 8]);
        return styled(style_of_part(row.kind), fmt::format("{:{}}", text, bar_width + 1));
    }

    bool colour_ = wants_colour();
    bool all_;
    const FrameNamer& namer_;
};

}  // namespace

void print_report(const Overview& overview, bool all, const FrameNamer& namer) { Screen(all, namer).print(overview); }

Progress::Progress(const std::vector<std::string>& paths) : due_(std::chrono::steady_clock::now() + 200ms) {
    if (!is_terminal(STDERR_FILENO)) return;
    for (const std::string& path : paths) {
        if (struct stat status{}; stat(path.c_str(), &status) == 0) total_ += status.st_size;
    }
}

Progress::~Progress() {
    if (shown_) std::fputs("\x1b[K", stderr);
}

OnRead Progress::on_read() {
    if (total_ == 0) return {};
    return [this](uint64_t bytes) {
        done_ = std::min(done_ + bytes, total_);
        const auto now = std::chrono::steady_clock::now();
        if (now < due_) return;
        due_ = now + 100ms;
        shown_ = true;
        // The cursor goes back, so that any message takes the bar's place.
        fmt::print(stderr, "Reading [{:<20}] {:3}%\r", std::string(done_ * 20 / total_, '#'), done_ * 100 / total_);
    };
}

}  // namespace cuguard
