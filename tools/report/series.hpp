// A timeline of bounded length.
#pragma once

#include <algorithm>

#include "tracer/trace/events.hpp"

namespace cuguard {

/// Keeps the highest, the lowest and the last point of each stretch, so that no peak is lost. A stretch ends after so
/// many points or so much time, whichever comes first: both a burst and a long quiet keep their shape. A point has a
/// `time` and a `level()`.
template <class Point>
class Series {
public:
    Series(uint64_t most_points, Ticks longest) : most_points_(most_points), longest_(longest) {}

    void add(const Point& point) {
        if (count_ == most_points_ || point.time - began_ > longest_) flush();
        last_ = {point, count_};
        if (count_++ == 0) {
            began_ = point.time;
            high_ = low_ = last_;
        }
        if (point.level() > high_.point.level()) high_ = last_;
        if (point.level() < low_.point.level()) low_ = last_;
    }

    /// Closes the stretch that is open.
    void flush() {
        if (count_ == 0) return;
        const auto [earlier, later] = std::ranges::minmax(high_, low_, {}, &Numbered::number);
        const size_t had = points.size();
        points.push_back(earlier.point);
        if (later.number != earlier.number) points.push_back(later.point);
        if (last_.number != later.number) points.push_back(last_.point);
        thinned |= points.size() - had < std::exchange(count_, 0);
    }

    std::vector<Point> points;
    bool thinned = false;

private:
    struct Numbered {
        Point point;
        uint64_t number = 0;
    };

    uint64_t most_points_;
    Ticks longest_;
    uint64_t count_ = 0;
    Ticks began_ = 0;
    Numbered high_, low_, last_;
};

}  // namespace cuguard
