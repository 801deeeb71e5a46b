"""The manual's examples run and print what it shows, its links work, and it misses no command.

| block | what is checked |
|---|---|
| `sh` | each `gcapdb` line succeeds |
| `console` | the same for each `$ gcapdb` line, and it prints the lines that follow it |
| `python` | it runs, with `photos` open |
| `pycon` | the same, as a doctest |

Shown output is stdout and stderr together. In it, `...` stands for any text within a line, and on a
line of its own for any number of lines. Widths of columns do not count. A command may fail only if
its shown output has a line that starts with `Error` or `Skipped`.

Each page starts in a folder of its own, with `safari/`, `new.jpg` and `test.csv`. In a `console`
block, neo4j://localhost:7687 is the tests' server. SigLIP 2 has random weights here, so show scores
and their order only from `--features dinov2`, `--features classic` or vectors. `neo4j`,
`review` and commands that name any other server are only parsed.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import gcapdb
from gcapdb.cli import main
from gcapdb.demo import write_demo_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LOCAL_NEO4J = "neo4j://localhost:7687"
# These run until they are stopped, or name a server. They have tests of their own.
ONLY_PARSED = re.compile(r"^neo4j|^review|://")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The files that the examples speak of."""
    home, demo = tmp_path_factory.mktemp("example"), write_demo_files()
    (home / "safari").mkdir()
    for line in demo.tagged.read_text().splitlines()[1:]:
        name, tags = line.split(",")
        if name[-5] < "2":
            copy = Path(shutil.copy(demo.folder / name, home / "safari"))
            copy.with_suffix(".txt").write_text(tags.replace(";", "\n"))
    shutil.copy(demo.folder / "new/chelsea-5.jpg", home / "new.jpg")
    (home / "test.csv").write_text("image,tags\nnew.jpg,cat;animal\n")
    return home


@pytest.fixture
def follow(example, tmp_path, monkeypatch, request):
    """Does what a page says, from the top down."""
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "work"))

    def follow(text):
        text = text.replace("~/Pictures/safari", "safari")
        assert not re.search(r"^```sh\n[^`]*^```\s*^```(text)?$", text, re.M), "use a console block"
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
            if language in ("python", "pycon"):
                run_python(code, is_doctest=language == "pycon")
            elif language == "sh":
                for line in re.findall(r"^gcapdb (.*)", code.replace("\\\n", ""), re.M):
                    run_command(line)
            elif language == "console":
                server = request.getfixturevalue("neo4j_db") if LOCAL_NEO4J in code else None
                run_console(code, server)

    return follow


def run_python(code, is_doctest):
    with gcapdb.open() as photos:
        if "gcapdb.open" not in code:
            photos.add("safari")
        if not is_doctest:
            exec(code, {"photos": photos})
            return
        test = doctest.DocTestParser().get_doctest(code, {"photos": photos}, "page", None, 0)
        runner = doctest.DocTestRunner(None, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        report = []
        assert not runner.run(test, out=report.append).failed, "".join(report)


def run_console(code, server):
    before, *steps = re.split(r"^\$ ", code.replace("\\\n", ""), flags=re.M)
    assert not before, "a console block starts with '$ '"
    for step in steps:
        line, _, shown = step.partition("\n")
        if line.startswith("gcapdb "):
            run_command(line.removeprefix("gcapdb "), shown, server)
        else:
            assert not shown.strip(), f"{line}: only the output of gcapdb can be checked"


def run_command(line, shown=None, server=None):
    local = line.replace(LOCAL_NEO4J, "") if server else line
    name, *arguments = shlex.split(line.replace(LOCAL_NEO4J, server or LOCAL_NEO4J), comments=True)
    if ONLY_PARSED.search(local):
        main.commands[name].make_context(name, arguments)
        return
    if name != "add" and local == line and not Path("collection.gcap").exists():
        CliRunner().invoke(main, ["add", "safari"])
    result = CliRunner().invoke(
        main, [name, *arguments], catch_exceptions=False, prog_name="gcapdb"
    )
    printed = result.output.replace(server or LOCAL_NEO4J, LOCAL_NEO4J)
    fails = bool(re.search("^(Error|Skipped)", shown or "", re.M))
    assert bool(result.exit_code) == fails, f"gcapdb {line}\n{printed}"
    assert shown is None or matches(shown, printed), f"gcapdb {line} printed:\n{printed}"


def matches(shown, printed):
    def lines(text):
        narrow = (re.sub("---+", "---", " ".join(line.split())) for line in text.splitlines())
        return list(filter(None, narrow))

    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))) is not None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, follow):
    follow(page.read_text("utf-8"))


def test_output_that_differs_from_the_shown_is_noticed(follow):
    Path("rows.csv").write_text("image,blobs,tags\na,1,sky\nb,2,sea;sun\n")
    follow("```sh\ngcapdb add rows.csv\n```")
    start = "```console\n$ gcapdb find\n"
    for right in "image tags taken\n--- --- ---\na sky\nb sea, sun\n", "...\nb sea...\n":
        follow(f"{start}{right}```")
    for wrong in "", "...\nb sea\n", "...\na sky\n", "image ...\nb sea, sun\n", "...\nError\n":
        with pytest.raises(AssertionError):
            follow(f"{start}{wrong}```")
    session = "```pycon\n>>> import gcapdb\n>>> with gcapdb.open() as p: len(p.terms())\n{}\n```"
    follow(session.format(3))
    with pytest.raises(AssertionError):
        follow(session.format(4))


def test_a_console_block_runs_on_the_tests_neo4j(follow):
    Path("rows.csv").write_text("image,blobs,tags\na,1,sky\n")
    db = f"--db {LOCAL_NEO4J}"
    follow(f"```console\n$ gcapdb add rows.csv {db}\n...\n$ gcapdb find {db}\n...\na sky\n```")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name in (ROOT / "README.md").read_text("utf-8") + "README.md"
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_every_command_is_in_the_table():
    table = re.findall(r"^\| `([a-z0-9-]+)", (ROOT / "docs/commands.md").read_text("utf-8"), re.M)
    assert sorted(table) == sorted(main.commands)
