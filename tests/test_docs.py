"""The manual's examples run and print what it shows, its links work, and it misses no command.

| block | what is checked |
|---|---|
| `sh` | each `gcapdb` line succeeds |
| `console` | the same for each `$ gcapdb` line, and it prints the lines that follow it |
| `python` | it runs, with `photos` open |
| `pycon` | the same, as a doctest |
| `cypher` | it runs, if the page has moved to Neo4j with `$ export GCAPDB_DB=` |

Shown output is stdout and stderr together, without progress. In it, `...` stands for any text
within a line, and on a line of its own for any number of lines. Widths of columns do not count.
Decimals and percentages may be off by 2% or by one in their last digit. The models run in fp32
here, since each kind of processor rounds int8 in its own way. A command may fail only if its shown
output has a line that starts with `Error` or `Skipped`.

Each page starts in a folder of its own, with `safari/`, `photos/`, `new.jpg` and `test.csv`. In a
`console` block, neo4j://localhost:7687 is the tests' server. SigLIP 2 has random weights here, so
show scores and their order only from `--features dinov2`, `--features classic` or vectors. `neo4j`,
`review` and commands that name any other server are only parsed.
"""

import doctest
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import gcapdb
from gcapdb.cli import main
from gcapdb.demo import write_demo_files
from gcapdb.features.onnx import Model
from gcapdb.progress import Progress, ShownProgress

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED = (ROOT / "tests/release2.md").read_text("utf-8").split("\n## ")[1:]
LOCAL_NEO4J = "neo4j://localhost:7687"
# These run until they are stopped, or name a server. They have tests of their own.
ONLY_PARSED = re.compile(r"^neo4j|^review|://")
FIGURE = r"(?<![\w.])(\d+\.\d+|\d+(?=%))"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The files that the examples speak of."""
    home, demo = tmp_path_factory.mktemp("example"), write_demo_files()
    for folder, views, tagged_views in ("safari", 2, 2), ("photos", 5, 3):
        (home / folder).mkdir()
        for line in demo.tagged.read_text().splitlines()[1:]:
            name, tags = line.split(",")
            if int(name[-5]) < views:
                copy = Path(shutil.copy(demo.folder / name, home / folder))
            if int(name[-5]) < tagged_views:
                copy.with_suffix(".txt").write_text(tags.replace(";", "\n"))
    (home / "photos/coffee-2.txt").write_text("cofee\ncup")
    shutil.copy(demo.folder / "new/chelsea-5.jpg", home / "new.jpg")
    (home / "test.csv").write_text("image,tags\nnew.jpg,cat;animal\n")
    return home


@pytest.fixture
def follow(example, tmp_path, monkeypatch, request):
    """Does what a page says, from the top down."""
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "work"))
    monkeypatch.setattr(ShownProgress, "stage", Progress.stage)  # it prints only on a slow machine
    start = Model.start

    def start_in_fp32(model, features, *rest, **named):
        return start(
            model, replace(features, precision=features.precision or "fp32"), *rest, **named
        )

    monkeypatch.setattr(Model, "start", start_in_fp32)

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
                run_console(code, server, monkeypatch)
            elif language == "cypher" and "GCAPDB_DB" in os.environ:
                request.getfixturevalue("by_hand")(code)

    return follow


def run_python(code, is_doctest):
    with gcapdb.open() as photos:
        if "photos." in code and "gcapdb.open" not in code:
            photos.add("safari")
        if not is_doctest:
            exec(code, {"photos": photos})
            return
        test = doctest.DocTestParser().get_doctest(code, {"photos": photos}, "page", None, 0)
        runner = doctest.DocTestRunner(None, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        report = []
        assert not runner.run(test, out=report.append).failed, "".join(report)


def run_console(code, server, monkeypatch):
    before, *steps = re.split(r"^\$ ", code.replace("\\\n", ""), flags=re.M)
    assert not before, "a console block starts with '$ '"
    for step in steps:
        line, shown = re.fullmatch(r"((?:'[^']*'|.)*)\n?((?s:.*))", step).groups()
        if line.startswith("gcapdb "):
            run_command(line.removeprefix("gcapdb "), shown, server)
        elif line == f"export GCAPDB_DB={LOCAL_NEO4J}":
            monkeypatch.setenv("GCAPDB_DB", server)
        else:
            assert not shown.strip(), f"{line}: only the output of gcapdb can be checked"


def run_command(line, shown=None, server=None):
    local = line.replace(LOCAL_NEO4J, "") if server else line
    name, *arguments = shlex.split(line.replace(LOCAL_NEO4J, server or LOCAL_NEO4J), comments=True)
    if ONLY_PARSED.search(local):
        main.commands[name].make_context(name, arguments)
        return
    has_one = Path("collection.gcap").exists() or "GCAPDB_DB" in os.environ
    if name != "add" and local == line and not has_one:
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

    def literal(text):
        return FIGURE.join(map(re.escape, re.split(FIGURE, text)[::2]))

    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(literal, line.split("..."))) + "\n"
        for line in lines(shown)
    )
    found = re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed)))
    figures = re.findall(FIGURE, shown.replace("...", " "))
    return bool(found) and all(map(is_close, figures, found.groups()))


def is_close(shown, printed):
    last_digit = 10 ** -len(shown.partition(".")[2])
    return float(printed) == pytest.approx(float(shown), rel=0.02, abs=1.01 * last_digit)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, follow):
    follow(page.read_text("utf-8"))


@pytest.mark.parametrize("section", RELEASED, ids=lambda section: section.split()[0])
def test_the_second_releases_examples_still_run(section, follow):
    follow(section)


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


def test_a_shown_figure_may_differ_only_slightly():
    assert matches("cat (97%) 0.500 ...", "cat (98%) 0.508 3")
    for printed in "cat (90%) 0.500 3", "cat (97%) 0.520 3", "cat (97%) 0.500 4":
        assert not matches("cat (97%) 0.500 3", printed)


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
