"""The check of `make lint` that includes run one way between the folders."""

import sys

import pytest
from support import ROOT, execute


def check(root, source, included):
    for name, text in [(source, f'#pragma once\n#include "{included}"\n'), ("tracer/state/state.hpp", "")]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return execute([sys.executable, ROOT / "scripts/check-includes", root])


@pytest.mark.parametrize(
    ("source", "included"),
    [
        ("tracer/diagnosis/a.cpp", "tracer/base/b.hpp"),
        ("tracer/calls/a.cpp", "generated.inc"),
        ("shim/record/stacks/a.cpp", "shim/record/b.hpp"),
        ("shim/interpose/arch/a.S", "tracer/calls/calls.def"),
        ("shim/a.cpp", "shim/prevention/b.hpp"),
        ("tools/doctor/a.cpp", "tools/run/b.hpp"),
        ("tools/main.cpp", "tools/sim/b.hpp"),
    ],
)
def test_an_include_of_an_earlier_folder_passes(tmp_path, source, included):
    result = check(tmp_path, source, included)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("source", "included"),
    [
        ("tracer/trace/a.cpp", "tracer/state/state.hpp"),
        ("tracer/trace/a.cpp", "../state/state.hpp"),
        ("tracer/diagnosis/a.hpp", "tools/common/b.hpp"),
        ("shim/record/stacks/a.cpp", "shim/session.hpp"),
        ("shim/a.cpp", "tools/sim/b.hpp"),
        ("tools/sim/driver/a.cpp", "tracer/calls/b.hpp"),
        ("tools/report/a.cpp", "tools/dump/b.hpp"),
        ("tools/main.cpp", "shim/interpose/b.hpp"),
        ("tools/run/a.cpp", "tracer/unheard_of/b.hpp"),
        ("tools/run/a.cpp", "tests/unit/b.hpp"),
    ],
)
def test_any_other_include_fails_with_its_line(tmp_path, source, included):
    result = check(tmp_path, source, included)
    assert result.returncode == 1
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"{source}:2: ")
    assert line.endswith(included.lstrip("."))


@pytest.mark.parametrize("source", ["tools/unheard_of/a.cpp", "tracer/a.cpp"])
def test_a_folder_that_the_table_lacks_fails(tmp_path, source):
    result = check(tmp_path, source, "tracer/base/b.hpp")
    assert result.returncode == 1
    assert "is not in the table" in result.stdout
