"""Rebuilds the README's figure and the notebooks' outputs. Run it with `make figures`."""

import shutil
import tempfile
from pathlib import Path

import nbclient
import nbformat

from kanbench.reporting.page import style
from kanbench.reporting.pooling import against_each
from kanbench.reporting.standings import pooled_ratios
from kanbench.reporting.study import load_study

ROOT = Path(__file__).parents[1]

with style():
    pooled = against_each(load_study(ROOT / "results/tuned"))
    pooled_ratios(pooled, "kan", "kan against each model (tables)").savefig(ROOT / "docs/finding.png", dpi=110)

for path in sorted(ROOT.glob("notebooks/*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:  # so that no earlier run is reused
        shutil.copytree(ROOT / "results", Path(scratch, "results"))
        Path(scratch, "notebooks").mkdir()
        nbclient.execute(notebook, cwd=Path(scratch, "notebooks"), record_timing=False)
    nbformat.write(notebook, path)
