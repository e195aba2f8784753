#include "tools/sim/card.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace cuguard;
using namespace cuguard::sim;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("the default card is the preset 6gb") {
    CHECK(parse_card("6gb") == Card{});
    CHECK(parse_card("") == Card{});
    CHECK(to_string(Card{}) == "6gb");
}

TEST_CASE("a card may be written in any case, spacing and order") {
    const Card card = parse_card(" Size = 8 GiB ,, CUDNN_First=1g, 24 GB, nvml=Foreign_Pids, name= My Card ,");
    CHECK(card.size == 8 * GiB);
    CHECK(card.handle(Library::cudnn).first == GiB);
    CHECK(card.compute_capability == Version{8, 6});
    CHECK(card.nvml == Nvml::foreign_pids);
    CHECK(card.name == "My Card");
}

TEST_CASE("keys change the base card, and a preset replaces it") {
    const Card base = parse_card("gpus=4,size=1G");
    CHECK(parse_card("size=2G", base) == parse_card("gpus=4,size=2G"));
    CHECK(parse_card("6gb", base) == Card{});
}

TEST_CASE("a card's text gives the same card over any base") {
    const Card other = parse_card("80gb,gpus=7,hide=libnccl");
    for (const char* text : {"24gb", "80gb,others=1234567B,cudnn-version=8.1.1,share=/tmp/a b=c",
                             "recovers=no,nvml=hang,hide=libcudnn+libcublas,nccl-status=5,context=0,name="}) {
        const Card card = parse_card(text);
        CHECK(parse_card(to_string(card), other) == card);
    }
    CHECK(to_string(parse_card("gpus=2,24gb")) == "24gb,gpus=2");
}

TEST_CASE("a card that cannot be used is refused with the cause") {
    const std::pair<const char*, const char*> cases[] = {
        {"7gb", "presets 6gb, 24gb, 80gb"},
        {"6gb,24gb", "only one preset"},
        {"colour=red", "no key 'colour'"},
        {"size=6", "size: '6' has no unit"},
        {"size=100M", "others: 211 MiB is more than"},
        {"gpus=0", "gpus: must be from 1 to 16"},
        {"gpus=two", "not a whole number"},
        {"cc=86", "write it like 8.6"},
        {"driver=580.65.06", "not a version"},
        {"cudnn-version=6.0", "7, 8 or 9"},
        {"nvml=broken", "ok, absent"},
        {"hide=cudnn", "not a library's name"},
    };
    for (const auto& [text, cause] : cases) CHECK_THROWS_WITH(parse_card(text), ContainsSubstring(cause));
}

TEST_CASE("the help shows the presets, and each key with its default") {
    for (const char* part : {"80gb", "size=5911M", "cudnn-first=520M", "cusparse"}) {
        CHECK_THAT(card_help(), ContainsSubstring(part));
    }
}
