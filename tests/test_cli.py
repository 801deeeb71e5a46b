import csv
import io
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from made_up import COLOURS, draw, random_rows, write_rows

from gcapdb.cli import main


@pytest.fixture
def run(file_db, monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_DB", file_db)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def lines(run):
    return lambda *arguments: [
        json.loads(line) for line in run(*arguments, "--format", "jsonl").stdout.splitlines()
    ]


def test_the_main_job_on_both_stores(run, lines, db, monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_DB", db)
    for name, seeds in ("train", range(4)), ("test", [7]):
        rows = [f"{draw(tmp_path / f'{c}{n}.jpg', c, n).name},{c}" for c in COLOURS for n in seeds]
        (tmp_path / f"{name}.csv").write_text("\n".join(["image,tags", *rows]))
    run("add", "train.csv", "--preset", "paper")
    (caption,) = lines("caption", "red7.jpg", "--top", 1)
    assert (caption["image"], [each["term"] for each in caption["terms"]]) == ("red7.jpg", ["red"])
    (row,) = lines("evaluate", "test.csv")
    assert (row["method"], row["images"], row["accuracy"], row["n_plus"]) == ("gcap", 3, 1, 3)
    shares = [each["share"] for each in lines("explain", "red7.jpg", "red")]
    assert sum(shares) == pytest.approx(caption["terms"][0]["score"], rel=1e-3)
    assert len(lines("caption", "red7.jpg", "blue7.jpg", "--group")) == 1
    (region,) = lines("similar", "--term", "blue", "--find", "regions", "--top", 1)
    assert (region["image"][:4], len(region["box"])) == ("blue", 4)
    run("tag", "red0.jpg", "007")
    run("untag", "red0.jpg", "red")
    run("remove", "blue0.jpg")
    run("rebuild")
    exported = {row["image"]: (row["tags"], row["width"], row["height"]) for row in lines("export")}
    assert exported["red0.jpg"] == (["007"], 64, 48)
    (info,) = lines("info")
    assert (info["images"], info["terms"], info["links"]) == (11, 4, 3 * info["regions"])
    assert "flatters" in run("evaluate", "train.csv").stderr
    assert "another file" in run("evaluate", "test.csv", "--report", "red1.jpg", status=1).stderr
    run("check")


def test_bad_inputs_are_named_and_skipped_with_status_1(run, lines, tmp_path):
    draw(tmp_path / "good.jpg", "red")
    (tmp_path / "broken.jpg").write_text("not an image")
    (tmp_path / "tags.csv").write_text("image,tags\ngood.jpg,a\nbroken.jpg,b\ngone.jpg,c\n")
    for command in ["add", "--features", "classic"], ["caption"]:
        result = run(*command, "tags.csv", "nowhere.csv", status=1)
        for named in "line 3", "broken.jpg", "line 4", "gone.jpg", "nowhere.csv":
            assert named in result.stderr
    assert "good.jpg" in result.stdout
    assert [row["image"] for row in lines("export")] == ["good.jpg"]


@pytest.mark.parametrize(
    "command",
    [
        "caption q.jsonl",
        "evaluate",
        "similar --term a",
        "suggest",
        "audit",
        "explain a b",
        "tag a b",
    ],
)
def test_an_empty_collection_gets_a_message(run, command, tmp_path):
    write_rows(tmp_path / "q.jsonl", random_rows(2, tagged=False))
    assert "no collection here yet" in run(*command.split(), status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["q.jsonl"]
    run("add", "q.jsonl")
    assert run(*command.split(), status=1).stderr.startswith("Error: ")


@pytest.mark.parametrize(
    "command",
    ["add", "similar", "cypher", "caption x --top 0", "evaluate --method knm", "add x --restart 1"],
)
def test_wrong_usage_has_status_2(run, command):
    assert "Usage:" in run(*command.split(), status=2).stderr


def test_tags_run_neither_as_formulas_nor_as_terminal_codes(run, lines, tmp_path):
    tags = ["=1+1", "-2", "@x", "\x1b[2Jgone"]
    rows = [row | {"tags": [tag]} for row, tag in zip(random_rows(4), tags)]
    run("add", write_rows(tmp_path / "rows.jsonl", rows))
    cells = [
        row["tags"] for row in csv.DictReader(io.StringIO(run("export", "--format", "csv").stdout))
    ]
    assert cells[:3] == ["'=1+1", "'-2", "'@x"]
    assert "\\x1b[2Jgone" in run("export").stdout
    assert [row["tags"][0] for row in lines("export")] == tags


def test_an_exported_table_reads_back_as_it_was(run, lines, tmp_path):
    tags = [["-5 °C", "Smith, John"], ["007", "a;b"], [], ["=x"]]
    rows = [
        {"image": draw(tmp_path / f"{n}.png", "red", n).name, "tags": t} for n, t in enumerate(tags)
    ]
    run("add", write_rows(tmp_path / "rows.jsonl", rows), "--features", "classic")
    (tmp_path / "out.csv").write_bytes(run("export", "--format", "csv").stdout_bytes)
    run("add", "out.csv", "--features", "classic", "--db", "again.gcap")
    assert [row["tags"] for row in lines("export", "--db", "again.gcap")] == tags


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_an_edited_export_is_added_from_outside_the_root(run, lines, tmp_path, kind):
    draw(tmp_path / "photos/day 1/a.png", "red").with_suffix(".txt").write_text("sky")
    run("add", "photos", "--features", "classic")
    (tmp_path / f"out.{kind}").write_text(
        run("export", "--format", kind).stdout.replace("sky", "sea")
    )
    run("add", f"out.{kind}")
    assert lines("export")[0]["tags"] == ["sea", "sky"]
    run("add", f"out.{kind}", "--root", "photos", "--features", "classic", "--db", "new.gcap")
    (row,) = lines("export", "--db", "new.gcap")
    assert (row["image"], row["tags"]) == ("day 1/a.png", ["sea"])

    (tmp_path / "other.csv").write_text("image,tags\nday 1/a.png,another photo\n")
    assert "no file" in run("add", "other.csv", status=1).stderr


def test_check_has_status_1_until_the_fault_is_repaired(run, file_db, tmp_path):
    run("add", write_rows(tmp_path / "rows.jsonl", random_rows(9)))
    with closing(sqlite3.connect(file_db)) as by_hand:
        by_hand.executescript("DELETE FROM links")
    assert "wrong links" in run("check", status=1).stdout
    run("check", "--repair")
    run("check")


def test_the_demo_shows_captions_beside_the_truth_and_spares_a_real_collection(
    run, lines, file_db, tmp_path
):
    run("add", write_rows(tmp_path / "rows.jsonl", random_rows(3)))
    rows = lines("demo")
    assert sum(set(row["caption"]) == set(row["truth"]) for row in rows) >= 9
    assert "workflow, not accuracy" in run("demo").stderr
    assert "another collection" in run("demo", "--db", file_db, status=1).stderr
    assert len(lines("export")) == 3


def test_the_demo_searches_by_words_only_on_siglip2(run):
    assert "Search by words" not in run("demo").stderr
    assert re.search(r"whiskers: \S+\.jpg", run("demo", "--features", "siglip2").stderr)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gcapdb", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " click\n" in imports
    assert not [name for name in ("numpy", "PIL", "neo4j", "flask") if f" {name}\n" in imports]


def test_help_starts_with_a_photographers_commands_and_lists_each_once(run):
    listed = re.findall(r"^  ([a-z][\w-]+)  +(.*)", run("--help").stdout, re.M)
    names = [name for name, _ in listed]
    assert sorted(names) == sorted(main.commands)
    assert names.index("review") < names.index("write-xmp") < names.index("neo4j")
    assert len({text for _, text in listed if not text.endswith("...")}) == len(names)
