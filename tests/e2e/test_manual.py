"""The manual page and bash's completion hold whatever the command line takes."""

import re

import pytest
from support import BUILD, execute, output_of


def complete(*typed):
    script = 'source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _cuguard; echo "${COMPREPLY[@]}"'
    completions = BUILD / "share/bash-completion/completions/cuguard"
    result = execute(["bash", "-c", script, "-", completions, "cuguard", *typed])
    assert result.stderr == ""
    return result.stdout.split()


def test_every_option_is_in_the_page_and_is_completed():
    page = (BUILD / "share/man/man1/cuguard.1").read_text().replace("\\-", "-")
    sections = {section.split()[0]: section for section in page.split(".SS cuguard ")[1:]}
    assert sorted(sections) == sorted(complete(""))
    assert {"run", "report", "container"} < set(sections)
    for command, section in sections.items():
        options = set(re.findall(r"^ +(?:-\w, *)?(--[a-z-]+)", output_of(command, "--help"), re.MULTILINE))
        assert "--help" in options
        assert [option for option in options if option not in section or option not in complete(command, "--")] == []
    assert "CUGUARD_DISABLE" in page


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["ru"], ["run"]),
        (["run", "--re"], ["--reserve", "--retry"]),
        (["run", "--no"], ["--no-growth"]),
        (["run", "--limit", ""], []),
        (["report", ""], []),
        (["dump", "--format", "j"], ["jsonl"]),
        (["completion", "z"], ["zsh"]),
        (["run", "--", "true", "--f"], []),
    ],
)
def test_bash_completes(typed, offered):
    assert complete(*typed) == offered
