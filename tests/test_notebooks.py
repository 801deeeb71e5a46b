"""The notebooks run, and what they store reads well on a code host."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from gcapdb.local_neo4j import missing_tools

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MOST_BYTES = 250_000
# What each must show, also with the tests' stand-in for SigLIP 2.
SHOWN = {
    "1-walk": r"\[\['cat', 'forest', 'grass', 'tiger'\]\]",
    "2-photos": r"55 tagged images and 11 untagged",
    "3-translation-tables": r"em +0\.\d+ +0\.\d+ +0\.9",
    "4-experiments": r"scores 0\.9\d+ on the test images",
    "5-neo4j": r"\['album=At home'\]",
    "6-clips": r"interview +subtitles \d+%",
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebooks")


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def text(notebook):
    return "".join(
        x.get("text") or x.get("data", {}).get("text/plain", "") for x in outputs(notebook)
    )


def pictures(notebook):
    return [kind for x in outputs(notebook) for kind in x.get("data", ()) if "image" in kind]


@each_notebook
def test_a_notebook_runs_and_shows_what_it_stores(path, folder):
    if "neo4j" in path.stem and missing_tools() and os.environ.get("CI") != "true":
        pytest.skip(f"it needs {' and '.join(missing_tools())}")
    stored, run = nbformat.read(path, 4), nbformat.read(path, 4)
    NotebookClient(run, resources={"metadata": {"path": folder}}).execute()
    assert re.search(SHOWN[path.stem], text(run)) and re.search(SHOWN[path.stem], text(stored))
    assert pictures(run) == pictures(stored) != []


@each_notebook
def test_a_stored_notebook_is_small_and_clean_and_its_links_lead_somewhere(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)) and path.stat().st_size < MOST_BYTES
    assert not re.search(r"(?<!\w)/\w+/|Warning|Error", text(notebook))
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)#]+)", prose)
    assert links and all((path.parent / link).exists() for link in links)
