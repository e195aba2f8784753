#include "tools/container/engine.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "tracer/base/text.hpp"
#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

using nlohmann::json;

/// What the engine prints, if it succeeds.
std::optional<std::string> ask(Words engine, const Words& question, std::string_view redirection = "") {
    engine.insert(engine.end(), question.begin(), question.end());
    std::ranges::transform(engine, engine.begin(), shell_quoted);
    FILE* pipe = popen(fmt::format("{} </dev/null {}", fmt::join(engine, " "), redirection).c_str(), "re");
    if (pipe == nullptr) return std::nullopt;
    std::string answer;
    for (int c = 0; (c = getc(pipe)) != EOF;) answer += static_cast<char>(c);
    return pclose(pipe) == 0 ? std::optional(answer) : std::nullopt;
}

/// The options of `run` that take no value. They differ between engines and releases, and the image is the first word
/// that is neither an option nor a value, so we read them from lines like "  -d, --detach    Run in the background".
std::set<std::string, std::less<>> switches_of(const Words& engine) {
    const auto help = ask(engine, {"run", "--help"});
    if (!help) throw InputError(fmt::format("cannot run {}", printable(engine[0])));
    std::set<std::string, std::less<>> switches;
    for (std::string_view line : split(*help, "\n")) {
        line = trim(line);
        if (!line.starts_with('-')) continue;
        const auto words = split(line.substr(0, line.find("  ")), ", ");
        if (!words.back().starts_with('-') && !contains(words.back(), "[=")) continue;
        for (const std::string_view word : words) switches.emplace(word);
    }
    return switches;
}

Words words_of(const json& value) {
    return value.is_array() ? value.get<Words>() : value.is_string() ? Words{value.get<std::string>()} : Words{};
}

/// podman also takes a JSON list.
Words parse_entrypoint(const std::string& value) {
    const json list = json::parse(value, nullptr, false);
    return list.is_array() ? words_of(list) : value.empty() ? Words{} : Words{value};
}

json image_configuration(const EngineCommand& command) {
    const Words inspect{"image", "inspect", command.image};
    const auto has = [&](std::string_view option) { return std::ranges::count(command.options, option) > 0; };
    const auto pulls = [&](const std::string& policy) {
        return has("--pull=" + policy) || (has("--pull") && has(policy));
    };
    auto answer = pulls("always") ? std::nullopt : ask(command.engine, inspect, pulls("never") ? "" : "2>/dev/null");
    if (!answer && !pulls("never")) {
        Words pull{"pull"};
        pull.insert(pull.end(), command.platform.begin(), command.platform.end());
        pull.push_back(command.image);
        if (ask(command.engine, pull, ">&2")) answer = ask(command.engine, inspect);
    }
    const json images = json::parse(answer.value_or(""), nullptr, false);
    if (!images.is_array() || images.empty()) {
        throw InputError(fmt::format("cannot read the entrypoint of the image {}", printable(command.image)));
    }
    return images[0].value("Config", json());
}

}  // namespace

EngineCommand parse_engine_command(const Words& command) {
    auto word = std::ranges::find(command, "run");
    if (word == command.begin() || word == command.end() || std::find(command.begin(), word, "compose") != word) {
        throw InputError("name a `docker run` or `podman run` command, as in: cuguard container -- docker run IMAGE");
    }
    EngineCommand parsed{
        .engine = {command.begin(), word[-1] == "container" && word - 1 != command.begin() ? word - 1 : word}};
    const auto switches = switches_of(parsed.engine);

    for (++word; word != command.end() && word->starts_with('-') && *word != "--"; ++word) {
        const std::string name = word->substr(0, word->find('='));
        // In -itv the last letter takes the next word, and in -v/a:/b the rest of this one.
        size_t letter = 1;
        while (letter < name.size() && switches.contains(std::string{'-', name[letter]})) ++letter;
        const bool takes_next =
            name == *word && (name.starts_with("--") ? !switches.contains(name) : letter + 1 == name.size());
        const auto first = word;
        if (takes_next && ++word == command.end()) throw InputError(fmt::format("{} needs a value", printable(name)));
        if (name == "--entrypoint") {
            parsed.entrypoint = parse_entrypoint(takes_next ? *word : word->substr(name.size() + 1));
            continue;
        }
        if (name == "--platform") parsed.platform.assign(first, word + 1);
        parsed.options.insert(parsed.options.end(), first, word + 1);
    }
    if (word != command.end() && *word == "--") ++word;
    if (word == command.end()) throw InputError("the command names no image");
    parsed.image = *word;
    parsed.arguments.assign(word + 1, command.end());
    return parsed;
}

Words container_command(const EngineCommand& command) {
    Words words = command.entrypoint.value_or(Words{});
    Words arguments = command.arguments;
    // An entrypoint that is given clears the image's CMD too.
    if (!command.entrypoint) {
        json configuration = image_configuration(command);
        words = words_of(configuration["Entrypoint"]);
        if (arguments.empty()) arguments = words_of(configuration["Cmd"]);
    }
    words.insert(words.end(), arguments.begin(), arguments.end());
    if (words.empty())
        throw InputError(fmt::format("{} has no command of its own; name one", printable(command.image)));
    return words;
}

}  // namespace cuguard
