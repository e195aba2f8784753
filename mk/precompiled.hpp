// The library headers that most files need, parsed once. mk/speed.mk puts this in front of those files. They still
// include what they use: `make lint` reads each of them without this header.
//
// The compiler instantiates the templates that a header here uses anew for every file, so a header belongs here only
// if it is common, or cheap in that way.

// This leaves the stream and std::format support out of libstdc++'s <chrono>, which would cost every file 0.4 s.
#define _GLIBCXX_CHRONO_IO_H

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tsl/robin_map.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>
