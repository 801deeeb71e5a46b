"""What the command line prints: messages and tables."""

import pytest

from gcapdb.cli.output import with_flags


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
