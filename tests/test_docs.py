"""The manual's examples run, its links lead somewhere, and it misses no command."""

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
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These run until they are stopped, or use a fixed port. They have tests of their own.
ONLY_PARSED = re.compile(r"neo4j|^review|--scheduler")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The files that the examples speak of, and a collection of them."""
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, example, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "work"))
    text = page.read_text("utf-8").replace("~/Pictures/safari", "safari")
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            with gcapdb.open() as photos:
                if "gcapdb.open" not in code:
                    photos.add("safari")
                exec(code, {"photos": photos})
            continue
        for line in re.findall(r"^gcapdb (.*)", code.replace("\\\n", ""), re.M):
            name, *arguments = shlex.split(line, comments=True)
            if ONLY_PARSED.search(line):
                main.commands[name].make_context(name, arguments)
                continue
            if name != "add" and not Path("collection.gcap").exists():
                CliRunner().invoke(main, ["add", "safari"])
            result = CliRunner().invoke(main, [name, *arguments], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"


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
