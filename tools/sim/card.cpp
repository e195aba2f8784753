#include "tools/sim/card.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "tracer/base/text.hpp"

namespace cuguard::sim {
namespace {

struct Preset {
    std::string_view name;
    std::string_view settings;
    std::string_view help;
};

constexpr Preset presets[] = {
    {"6gb", "", "5911 MiB at compute capability 6.1, with a desktop on it; TensorFlow leaves cuDNN too little"},
    {"24gb", "name=Simulated 24GB,size=24260M,cc=8.6,context=300M", "24260 MiB at 8.6, with a desktop on it"},
    {"80gb", "name=Simulated 80GB,size=81000M,cc=9.0,context=430M,others=0", "81000 MiB at 9.0, otherwise idle"},
};

constexpr std::array<std::string_view, 6> nvml_modes = {"ok", "absent", "hang", "foreign-pids", "empty", "duplicates"};

/// A key, bound to the field of one card.
struct Key {
    std::string name;
    std::variant<uint64_t*, int*, bool*, std::string*, Version*, Nvml*> field;
    std::string_view help;  ///< Empty where another library's key of the same kind speaks for it.
};

std::vector<Key> keys_of(Card& card) {
    std::vector<Key> keys = {
        {"name", &card.name, "the name that each GPU reports"},
        {"size", &card.size, "memory of each GPU"},
        {"cc", &card.compute_capability, "compute capability"},
        {"gpus", &card.gpus, "number of GPUs"},
        {"others", &card.others, "memory that a desktop holds on each GPU"},
        {"context", &card.context, "cost of a context"},
        {"driver", &card.driver, "newest CUDA version that the driver supports"},
        {"cudnn-version", &card.cudnn_version, "version that the cuDNN of that major version reports; 0 for the usual"},
        {"toolkit", &card.toolkit, "CUDA major version behind unversioned names such as libcublas.so"},
        {"share", &card.share, "a file through which separate runs share the card"},
        {"init-status", &card.init_status, "what cuInit returns, such as 100, 802, 803 or 999"},
        {"kernel-fault", &card.kernel_fault, "sticky error that any kernel launch leaves, such as 700 or 710"},
        {"exclusive", &card.exclusive, "only one process may have a context on a GPU"},
        {"recovers", &card.recovers, "a create that ran out of memory can succeed later"},
        {"inner-visible", &card.inner_visible, "handles allocate through the driver's public entry points"},
        {"needs-jit-cache", &card.needs_jit_cache, "creates fail if the JIT cache directory is unusable"},
        {"nvml", &card.nvml, "ok, absent, hang, foreign-pids, empty or duplicates"},
        {"hide", &card.hide, "libraries that cannot be loaded, joined by +, such as libcudnn.so.8+libcublas"},
    };
    for (size_t i = 0; i < library_names.size(); ++i) {
        HandleModel& handle = card.handles[i];
        const auto add = [&](std::string_view kind, auto* field, std::string_view help) {
            keys.push_back({fmt::format("{}-{}", library_names[i], kind), field, i == 0 ? help : ""});
        };
        add("first", &handle.first, "cost of the first handle in a context");
        add("later", &handle.later, "cost of each later handle");
        add("oom", &handle.oom_status, "status of a create that runs out of memory; 0 for the usual");
        add("status", &handle.forced_status, "status that every create fails with; 0 for none");
    }
    return keys;
}

/// Names compare without regard to case, blanks, dashes and underscores.
std::string folded(std::string_view name) {
    std::string letters = lowercase(trim(name));
    std::erase_if(letters, [](char c) { return c == ' ' || c == '-' || c == '_'; });
    return letters;
}

void read(std::string_view text, uint64_t& size) { size = parse_size(text); }
void read(std::string_view text, bool& on) { on = parse_switch(text); }
void read(std::string_view text, std::string& words) { words = text; }

void read(std::string_view text, int& number) {
    number = parse_integer<int>(text).value_or(-1);
    if (number < 0) throw InputError(fmt::format("'{}' is not a whole number from 0 up", printable(text)));
}

void read(std::string_view text, Version& version) {
    const std::vector<std::string_view> parts = split(text, ".");
    std::array<int, 3> numbers{};
    const auto refusal = [&] { return InputError(fmt::format("'{}' is not a version like 8.6", printable(text))); };
    if (parts.empty() || parts.size() > numbers.size()) throw refusal();
    for (size_t i = 0; i < parts.size(); ++i) {
        numbers[i] = parse_integer<int>(parts[i]).value_or(-1);
        if (numbers[i] < 0 || numbers[i] > 99) throw refusal();
    }
    version = {numbers[0], numbers[1], numbers[2]};
}

void read(std::string_view text, Nvml& mode) {
    const auto* found = std::ranges::find(nvml_modes, folded(text), folded);
    if (found == nvml_modes.end()) {
        throw InputError(fmt::format("'{}' is not one of {}", printable(text), fmt::join(nvml_modes, ", ")));
    }
    mode = static_cast<Nvml>(found - nvml_modes.begin());
}

std::string written(int number) { return std::to_string(number); }
std::string written(bool on) { return on ? "yes" : "no"; }
std::string written(Nvml mode) { return std::string(nvml_modes[static_cast<size_t>(mode)]); }

std::string written(uint64_t size) {
    if (size == 0) return "0";
    return size % MiB == 0 ? fmt::format("{}M", size / MiB) : fmt::format("{}B", size);
}

std::string written(std::string words) {
    std::ranges::replace(words, ',', ' ');
    return words;
}

std::string written(const Version& version) {
    if (version == Version{}) return "0";
    const std::string text = fmt::format("{}.{}", version.major, version.minor);
    return version.patch == 0 ? text : fmt::format("{}.{}", text, version.patch);
}

std::string value_of(const Key& key) {
    return std::visit([](const auto* field) { return written(*field); }, key.field);
}

void assign(std::string_view settings, Card& card) {
    const std::vector<Key> keys = keys_of(card);
    for (const std::string_view item : split(settings, ",")) {
        const size_t equals = item.find('=');
        if (equals == item.npos) continue;
        const std::string_view name = trim(item.substr(0, equals));
        const auto key = std::ranges::find(keys, folded(name), [](const Key& known) { return folded(known.name); });
        if (key == keys.end()) throw InputError(fmt::format("a card has no key '{}'", printable(name)));
        try {
            std::visit([&](auto* field) { read(trim(item.substr(equals + 1)), *field); }, key->field);
        } catch (const InputError& error) {
            throw InputError(fmt::format("{}: {}", key->name, error.what()));
        }
    }
}

Card card_of(const Preset& preset) {
    Card card;
    assign(preset.settings, card);
    return card;
}

const Preset& preset_named(std::string_view name) {
    std::vector<std::string_view> names;
    for (const Preset& preset : presets) {
        if (preset.name == folded(name)) return preset;
        names.push_back(preset.name);
    }
    throw InputError(
        fmt::format("'{}' is neither key=value nor one of the presets {}", printable(name), fmt::join(names, ", ")));
}

void check(const Card& card) {
    const auto require = [](bool holds, const std::string& complaint) {
        if (!holds) throw InputError(complaint);
    };
    require(card.size > 0, "size: a card needs some memory");
    require(card.others <= card.size,
            fmt::format("others: {} is more than the card's {}", format_size(card.others), format_size(card.size)));
    require(card.gpus >= 1 && card.gpus <= max_gpus, fmt::format("gpus: must be from 1 to {}", max_gpus));
    require(card.compute_capability.major >= 3 && card.compute_capability.major <= 20,
            "cc: must be from 3.0 to 20.0; write it like 8.6");
    require(card.driver.major >= 9 && card.driver.major <= 20, "driver: must be a CUDA version, such as 12.4");
    require(card.toolkit >= 11 && card.toolkit <= 13, "toolkit: must be 11, 12 or 13");
    require(card.cudnn_version == Version{} || (card.cudnn_version.major >= 7 && card.cudnn_version.major <= 9),
            "cudnn-version: the major version must be 7, 8 or 9");
    for (const std::string_view library : split(card.hide, "+ ")) {
        require(library.starts_with("lib"),
                fmt::format("hide: '{}' is not a library's name, such as libcudnn.so.8", printable(library)));
    }
}

}  // namespace

Card parse_card(std::string_view text, Card base) {
    bool has_preset = false;
    for (const std::string_view item : split(text, ",")) {
        if (contains(item, "=") || trim(item).empty()) continue;
        base = card_of(preset_named(trim(item)));
        if (std::exchange(has_preset, true)) throw InputError("a card can have only one preset");
    }
    assign(text, base);
    check(base);
    return base;
}

std::string to_string(const Card& card) {
    Card copy = card;
    const std::vector<Key> keys = keys_of(copy);
    std::string shortest;
    for (const Preset& preset : presets) {
        Card start = card_of(preset);
        const std::vector<Key> start_keys = keys_of(start);
        std::string text(preset.name);
        for (size_t i = 0; i < keys.size(); ++i) {
            const std::string value = value_of(keys[i]);
            if (value != value_of(start_keys[i])) text += fmt::format(",{}={}", keys[i].name, value);
        }
        if (shortest.empty() || text.size() < shortest.size()) shortest = text;
    }
    return shortest;
}

std::string card_help() {
    std::string help =
        "CARD is a preset, key=value pairs, or both, joined by commas: 24gb,gpus=2,others=0\n\nPresets:\n";
    for (const Preset& preset : presets) help += fmt::format("  {:<6}{}\n", preset.name, preset.help);
    help += "\nKeys, with the values of 6gb:\n";
    Card card;
    for (const Key& key : keys_of(card)) {
        if (!key.help.empty()) help += fmt::format("  {:<22}{}\n", key.name + "=" + value_of(key), key.help);
    }
    return help + fmt::format("The last four exist for each of {}.\n", fmt::join(library_names, ", "));
}

}  // namespace cuguard::sim
