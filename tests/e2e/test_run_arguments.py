"""`cuguard run` hands the command its words as they were typed."""

import pytest
from support import output_of

WORDS = ["[a,b]", "[]", "[[xx]]", '["a b", 1]', "{}", "", "%%", "++", "--", "--fix", "report"]


@pytest.mark.parametrize("separator", [["--"], []])
def test_words_that_look_like_lists_or_flags_are_untouched(separator):
    assert output_of("run", "-o", "none", *separator, "printf", r"%s\n", *WORDS).splitlines() == WORDS
