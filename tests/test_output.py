"""What the command line prints: messages and tables."""

import pytest

from gcapdb.cli.output import emit, with_flags


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("Name it with `tags_column`.", "Name it with --tags-column."),
        ("`features='classic'` or `port=0`", "--features classic or --port 0"),
        ("`location`, `parameters`", "--db, --param"),
        ("`prune=True`, `browser=False`", "--prune, --no-browser"),
        ("`separator=';'`, `sheet=NAME`", "--separator ';', --sheet NAME"),
        ("`auth`, `sources`, `prune=False`, `a b`", "`auth`, `sources`, `prune=False`, `a b`"),
    ],
)
def test_arguments_that_have_an_option_are_printed_as_flags(message, printed):
    assert with_flags(message) == printed


def test_a_table_keeps_text_as_text_and_each_row_on_one_aligned_line(capsys):
    terms = ["007", "1e3", "東京", "a\nb", "\u202egpj"]
    emit([{"term": term, "images": 10**n} for n, term in enumerate(terms)], "table")
    assert capsys.readouterr().out.splitlines() == [
        "term         images",
        "---------  --------",
        "007               1",
        "1e3              10",
        "東京            100",
        "a\\nb           1000",
        "\\u202egpj     10000",
    ]
