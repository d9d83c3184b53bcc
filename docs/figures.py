"""Rebuilds the README's figure and the notebooks' outputs. Run it with `make figures`."""

import shutil
import tempfile
from pathlib import Path

import nbclient
import nbformat

from kanbench.reporting.page import style
from kanbench.reporting.standings import error_ratios
from kanbench.reporting.study import load_study

ROOT = Path(__file__).parents[1]

with style():
    error_ratios(load_study(ROOT / "results/arena"), ["mlp"]).savefig(ROOT / "docs/finding.png", dpi=90)

for path in sorted(ROOT.glob("notebooks/*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:  # so that no earlier run is reused
        shutil.copytree(ROOT / "results", Path(scratch, "results"))
        Path(scratch, "notebooks").mkdir()
        nbclient.execute(notebook, cwd=Path(scratch, "notebooks"), record_timing=False)
    nbformat.write(notebook, path)
