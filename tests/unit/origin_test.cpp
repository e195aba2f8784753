#include "tracer/state/origin.hpp"

#include <catch2/catch_test_macros.hpp>

namespace cuguard {
namespace {

/// Innermost first. Each frame's line is its place in the list, from 1.
Stack stack_of(std::initializer_list<std::string_view> files) {
    Stack stack;
    for (const std::string_view file : files) {
        stack.python.push_back({file, "<module>", static_cast<uint32_t>(stack.python.size() + 1)});
    }
    return stack;
}

std::string site(std::initializer_list<std::string_view> files) { return origin_of({}, stack_of(files)); }
std::string script(std::initializer_list<std::string_view> files) { return script_origin_of({}, stack_of(files)); }

constexpr std::string_view linear = "/env/lib/python3.12/site-packages/torch/nn/modules/linear.py";
constexpr std::string_view gpt2 = "/env/lib/python3.12/site-packages/transformers/models/gpt2/modeling_gpt2.py";
constexpr std::string_view shell = "/env/lib/python3.12/site-packages/IPython/core/interactiveshell.py";
constexpr std::string_view cell = "/tmp/ipykernel_4121/3055127446.py";

TEST_CASE("a site passes over frameworks, plumbing and generated code") {
    for (const std::string_view file : {
             "/usr/lib/python3/dist-packages/keras/engine/training.py",
             "/env/lib/python3.8/site-packages/torch-2.1-py3.8.egg/torch/_tensor.py",
             "/home/me/pytorch/torch/nn/functional.py",
             "/home/me/jax/jax/_src/pjit.py",
             "/opt/deps/tensorflow/python/eager/execute.py",
             "/env/lib/python3.12/site-packages/wrapt/wrappers.py",
             "/env/lib/python3.12/site-packages/typing_extensions.py",
             "/env/lib/python3.12/site-packages/tqdm/std.py",
             "/usr/lib64/python3.9/contextlib.py",
             "/tmp/__autograph_generated_filex1y2z3ab.py",
             "/tmp/tmpx1y2z3ab.py",
             "/tmp/torchinductor_me/ab/cabxyz.py",
             "<eval_with_key>.7",
             "<string>",
             "<frozen importlib._bootstrap>",
         }) {
        CAPTURE(file);
        CHECK(site({file, "/home/me/train.py", "<frozen runpy>"}) == "train.py:2");
    }
}

TEST_CASE("a project is the user's whatever its folders are called") {
    for (const std::string_view file : {
             "model.py",
             "/home/me/lib/python3/model.py",
             "/home/me/lib/python3.12-ports/model.py",
             "/home/me/torch/model.py",
             "/home/me/my-packages/keras/model.py",
             "/home/me/ipykernel_1/model.py",
         }) {
        CAPTURE(file);
        CHECK(site({linear, file, "/home/me/train.py"}) == "model.py:2");
        CHECK(script({linear, file, "/home/me/train.py"}).empty());
    }
}

TEST_CASE("a site in an installed package comes with the script's own line") {
    CHECK(site({linear, gpt2, linear, "train.py"}) == "modeling_gpt2.py:2");
    CHECK(script({linear, gpt2, linear, "train.py"}) == "train.py:4");
    CHECK(script({linear, gpt2, "<frozen runpy>"}).empty());
    CHECK(script({linear, gpt2, "/env/bin/transformers"}).empty());
}

TEST_CASE("a program that has no file is still the user's") {
    CHECK(site({linear, "<string>", linear, "<string>"}) == "<string>:2");
    CHECK(script({gpt2, "<stdin>"}) == "<stdin>:2");
    CHECK(site({linear, "<python-input-4>", "/usr/lib/python3.13/code.py"}) == "<python-input-4>:2");
}

TEST_CASE("a stack with nothing of the user's is named by where it enters the framework") {
    const std::string_view worker = "/env/lib/python3.12/site-packages/torch/utils/data/_utils/worker.py";
    CHECK(site({linear, worker, "/usr/lib/python3.12/threading.py"}) == "worker.py:2");
    CHECK(site({"<frozen importlib._bootstrap>", "/usr/lib/python3.12/timeit.py", "<frozen runpy>"}) == "timeit.py:2");

    Stack spawned = stack_of({worker, "/usr/lib/python3.12/multiprocessing/spawn.py", "<string>"});
    spawned.python[1].function = "spawn_main";
    CHECK(origin_of({}, spawned) == "worker.py:1");
}

TEST_CASE("a cell is named by its latest number, and never by its file") {
    CHECK(site({linear, "<ipython-input-12-8f1c0a2b77de>", shell}) == "cell 12, line 2");
    CHECK(site({linear, cell, shell}) == "a cell, line 2");

    State state;
    state.apply(to_note(fact::Cell{std::string(cell), 3}));
    CHECK(origin_of(state, stack_of({linear, cell, shell})) == "cell 3, line 2");
    state.apply(to_note(fact::Cell{std::string(cell), 7}));
    CHECK(script_origin_of(state, stack_of({gpt2, cell, shell})) == "cell 7, line 2");
}

}  // namespace
}  // namespace cuguard
