"""The docs, the notebooks and the wheel work as written."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest
from sklearn.metrics import brier_score_loss

from kanbench.reporting.study import load_study
from kanbench.training.run import fit
from kanbench.training.saved import load_run

ROOT = Path(__file__).parents[1]


def check_the_extensions_had_effects():
    fourier, focal, measured, noisy, reduced, _ = (
        json.loads(path.read_text()) for path in sorted(Path().glob("lightning_logs/*/result.json"))
    )
    stock = load_run(fit("iris.yaml")).result
    assert (fourier["model"], fourier["compute_path"], fourier["parameters"]) == ("fourierkan", "plain", 70 * 6)
    assert focal["test_loss"] != stock["test_loss"] and measured["largest_weight"] > 0 <= measured["best_epoch"]
    assert noisy["test_loss"] != load_run(fit("iris.yaml", {"model.hidden": [16]})).result["test_loss"]
    assert reduced["parameters"] == 10 * (3 * 10 + 10 * 3) and reduced["test_matthews_corr_coef"] > 0
    assert Path("lightning_logs/version_5/note.txt").read_text() == "first try"
    chosen = load_study("study").chosen
    lda = load_run(f"study/{chosen.run[chosen.model == 'lda'].iloc[0]}")
    stored = lda.predictions()
    assert lda.result["test_brier"] == pytest.approx(brier_score_loss(stored.target, stored.answers), abs=1e-4)
    assert chosen.test_score.equals(chosen.test_brier)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["baselines", "configuration", "datasets", "extending", "functions", "layer"])
def test_doc_examples_run(page, cli, tmp_path, monkeypatch):
    """A block that starts with a file name in a comment is saved. Other `python` and `sh` blocks are run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    blocks = re.findall(r"^```(python|sh|yaml)\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.M | re.S)
    assert blocks
    for language, code in blocks:
        if named := re.match(r"# (\w+\.\w+)\n", code):
            Path(named[1]).write_text(code)
            sys.path_importer_cache.clear()
        elif language == "python":
            exec(code, {})
        else:
            for line in code.replace("\\\n", "").splitlines():
                words = shlex.split(line, comments=True)
                cli(*words[words.index("kanbench") + 1 :])
    if page == "extending":
        check_the_extensions_had_effects()


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "results", tmp_path / "results")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")  # see `make figures`
    brief_compare = "from kanbench.compare import effort; effort.BY_SIZE = {1000: effort.Effort(2, 2, 4)}\n"
    for cell in notebook.cells:  # the long steps have tests of their own
        cell.source = cell.source.replace("find_formula(inspection)", "find_formula(inspection, effort=0.05)")
        cell.source = cell.source.replace('main(["compare",', brief_compare + 'main(["compare", "--workers=1",')
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import gc; gc.set_threshold(200_000)"))  # for quicker imports
    nbclient.execute(notebook, cwd=tmp_path / "notebooks", timeout=280)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.slow
def test_a_wheel_carries_its_configs_and_data(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import kanbench.cli as c; print(c.__file__); c.main()"
    command = [sys.executable, "-c", script, "fit", "--config", "configs/spam.yaml", "--config", "baselines/trivial"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(str(tmp_path)) and "trivial on spam" in done.stdout
    assert (tmp_path / "site/kanbench/reporting/templates/report.html").exists()


def test_private_names_of_other_libraries_are_in_one_place():
    documented = {"_asdict", "_replace", "_fields", "_exit"}  # public in the standard library, despite their look
    found = []
    for path in set(ROOT.glob("src/kanbench/**/*.py")) - {ROOT / "src/kanbench/fixes.py"}:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                found.append(node.attr)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                found += re.findall(r"\w+", ast.unparse(node))
    assert {name for name in found if re.match("_[^_]", name)} <= documented
