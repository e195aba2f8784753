#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tracer/base/units.hpp"
#include "tracer/trace/stack_index.hpp"

using namespace cuguard;

namespace {

constexpr std::string_view names[] = {"", "train.py", "forward", "训练.py"};

Stack random_stack(std::mt19937& random) {
    Stack stack;
    for (size_t depth = random() % 6; depth > 0; --depth)
        stack.native.push_back({uint32_t(random() % 2), random() % 2});
    for (size_t depth = random() % 4; depth > 0; --depth) {
        stack.python.push_back({names[random() % 4], names[random() % 2], 1});
    }
    return stack;
}

bool same_frames(const Stack& a, const Stack& b) { return a.native == b.native && a.python == b.python; }

}  // namespace

TEST_CASE("property: a stack has one id, and a reader of the pieces gets it back") {
    std::mt19937 random(1);
    StackIndex index;
    StackTree written;
    std::vector<StackPiece> pieces;
    std::vector<Stack> by_id(1);
    for (int i = 0; i < 1500; ++i) {
        const Stack stack = random_stack(random);
        const auto known = std::find_if(by_id.begin() + 1, by_id.end(), [&](auto& s) { return same_frames(s, stack); });
        REQUIRE(index.intern(stack, written, pieces) == known - by_id.begin());
        if (known == by_id.end()) by_id.push_back(stack);
    }
    CHECK((by_id.size() > 500 && by_id.size() < 1400));

    StackTree read;
    for (const StackPiece& piece : pieces) read.add(piece);
    for (uint32_t id = 0; id < by_id.size(); ++id) REQUIRE(same_frames(read.stack(id), by_id[id]));
}

TEST_CASE("stacks that begin alike share their nodes and their texts") {
    StackIndex index;
    StackTree tree;
    std::vector<StackPiece> pieces;
    Stack stack{.python = std::vector<PythonFrame>(80, {"module.py", "call", 7})};
    for (uint32_t line = 0; line < 100; ++line) {
        stack.python.front().line = line;
        index.intern(stack, tree, pieces);
    }
    CHECK(tree.node_count() == 79 + 100);
    CHECK(std::ranges::count(pieces, StackPiece::Kind::text, &StackPiece::kind) == 2);
}

TEST_CASE("a piece that refers to what is not there is refused") {
    using enum StackPiece::Kind;
    StackTree tree;
    tree.add({native_frame, {1, 0x10}});
    tree.add({branch, {0, 1}});
    const StackPiece damaged[] = {{python_frame, {1, 0, 7}}, {branch, {2, 1}},      {branch, {1, 2}},
                                  {branch, {1, 0}},          {stack, {1, 2, 0, 0}}, {stack, {1ULL << 40, 1, 0, 0}},
                                  {native_frame, {1}}};
    for (const StackPiece& piece : damaged) CHECK_THROWS_AS(StackTree(tree).add(piece), InputError);
}
