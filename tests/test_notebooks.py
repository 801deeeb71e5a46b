from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
# Something that each must have shown.
SHOWN = {
    "1-captioning": "image/png",
    "2-cypher": "image/png",
    "3-cross-modal": "data:image/jpeg",
    "4-baselines": "svdcos",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebooks")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_on_the_demo_collection(path, folder):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    assert SHOWN[path.stem] in str([cell.get("outputs") for cell in notebook.cells])
