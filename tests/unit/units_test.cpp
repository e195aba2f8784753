#include "tracer/base/units.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tracer/base/text.hpp"

using namespace cuguard;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("sizes are binary in every usual spelling") {
    for (const char* text : {"512M", "512MiB", "512mb", " 512 Mi\r\n", "0.5G", ".5 gb", "524288k", "536870912 bytes"}) {
        CHECK(parse_size(text) == 512 * MiB);
    }
    CHECK(parse_size("1.5 G") == 1536 * MiB);
    CHECK(parse_size("0") == 0);
}

TEST_CASE("an ambiguous size is refused with the cause") {
    CHECK_THROWS_WITH(parse_size("512"), ContainsSubstring("no unit"));
    CHECK_THROWS_WITH(parse_size("1,5G"), ContainsSubstring("comma"));
    CHECK_THROWS_WITH(parse_size("-1G"), ContainsSubstring("negative"));
    CHECK_THROWS_WITH(parse_size("4 gigs"), ContainsSubstring("unknown unit"));
    CHECK_THROWS_WITH(parse_size("99999999T"), ContainsSubstring("more than"));
    CHECK_THROWS_WITH(parse_size("1.2.3G"), ContainsSubstring("number"));
}

TEST_CASE("an amount may be a share of the card") {
    CHECK(parse_amount("50 %").of(6 * GiB) == 3 * GiB);
    CHECK(parse_amount("4G").of(6 * GiB) == 4 * GiB);
    CHECK_THROWS_WITH(parse_amount("120%"), ContainsSubstring("whole card"));
}

TEST_CASE("times and switches") {
    CHECK(parse_time("1.5 S") == 1500ms);
    CHECK(parse_time("2min") == 120s);
    CHECK_THROWS_WITH(parse_time("30"), ContainsSubstring("no unit"));
    CHECK(parse_switch(" YES"));
    CHECK_FALSE(parse_switch("Off"));
    CHECK_THROWS_AS(parse_switch("2"), InputError);
}

TEST_CASE("sizes are shown as nvidia-smi shows them") {
    CHECK(format_size(81559 * MiB) == "81559 MiB");
    CHECK(format_size(1536 * KiB) == "1.5 MiB");
    CHECK(format_size(8) == "8 B");
}

TEST_CASE("users' text stays text") {
    CHECK(printable("caf\xc3\xa9 \x1b[31m\xff\xc2\x9b") == "caf\xc3\xa9 \\x1b[31m\\xff\\xc2\\x9b");
    CHECK(shell_quoted("/tmp/a") == "/tmp/a");
    CHECK(shell_quoted("it's $HOME") == "'it'\\''s $HOME'");
    CHECK(shell_quoted("a'\n") == "$'a\\'\\x0a'");
}
