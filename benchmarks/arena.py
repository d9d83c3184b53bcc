"""The KAN against each rival on TabArena's tables, from a finished study. Trains nothing, and prints Markdown."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from bagged_catboost import held
from scipy import stats
from timing import table

from kanbench.reporting.leaderboard import methods
from kanbench.reporting.published import shared_errors
from kanbench.reporting.study import load_study

RIVALS = {
    "kan (default)": ["catboost", "CAT (default)", "TABM_GPU (default)", "REALMLP_GPU (default)", "mlp (default)"],
    "kan (blended)": [
        "CAT (tuned + ensemble)",
        "REALMLP_GPU (tuned + ensemble)",
        "lightgbm (blended)",
        "mlp (blended)",
    ],
}


def row(errors: pd.DataFrame, ours: str, rival: str) -> list[str]:
    logs = np.log(errors[ours] / errors[rival]).dropna()
    means = (f"{np.exp(mean):.3f}" for mean in (logs.mean(), held(logs).mean(), logs.median()))
    worst = ", ".join(f"{name} {np.exp(log):.2f}" for name, log in logs.nlargest(3).items())
    return [ours, rival, f"{(logs < 0).sum()} of {len(logs)}", *means, f"{stats.wilcoxon(logs).pvalue:.3f}", worst]


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "results/arena"
    study = load_study(folder)
    errors = pd.concat(shared_errors(study), axis=1)
    heads = ["KAN", "Rival", "Wins", "Error over its", "Held within 20%", "Median", "Wilcoxon p", "Worst losses"]
    table("TabArena", heads, (row(errors, ours, rival) for ours, rivals in RIVALS.items() for rival in rivals))

    costs = methods(study).pivot(index="dataset", columns="method", values="cpu_seconds").dropna()
    ours, theirs = costs["kan (default)"], costs["catboost"]
    slowest = theirs.nlargest(2).index
    shares = ours.sum() / theirs.sum(), ours.drop(slowest).sum() / theirs.drop(slowest).sum(), (ours / theirs).median()
    heads = ["Summed", f"Without {' and '.join(slowest)}", "Median"]
    table("The default KAN's CPU time over CatBoost's", heads, [[f"{share:.3f}" for share in shares]])
