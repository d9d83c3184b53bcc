"""How narrow the interval of docs/study.md can be expected to be, from earlier studies. Trains nothing.

It draws imaginary studies from the tables' known ratios of the KAN's error to the MLP's, after moving their centre.
power.csv has those of sweeps/tuned.yaml, on the paper's nine sets.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from timing import table

from kanbench.reporting import pooling
from kanbench.reporting.study import load_study

RESULTS = Path(__file__).parents[1] / "results"
STUDIES = 1_000
TRUE_RATIOS = (1.0, 0.99, 0.98)


def spreads(ratios: pd.Series) -> np.ndarray:
    """A study's ratios, about their centre. Each is mirrored, as the signed-rank test assumes."""
    centred = ratios.to_numpy() / pooling.pool(ratios).ratio
    return np.r_[centred, 1 / centred]


def row(sources: list[tuple[np.ndarray, int]]) -> list[str]:
    generator = np.random.default_rng(0)
    draws = [np.concatenate([generator.choice(*source) for source in sources]) for _ in range(STUDIES)]
    reach = [np.sqrt(pooled.high / pooled.low) - 1 for pooled in map(pooling.pool, draws)]
    powers = (np.mean([pooling.pool(ratio * draw).p < 0.05 for draw in draws]) for ratio in TRUE_RATIOS)
    return [f"{np.median(reach):.1%}", f"{np.mean(np.less(reach, 0.015)):.0%}", *(f"{power:.0%}" for power in powers)]


if __name__ == "__main__":
    arena = spreads(pooling.error_ratios(load_study(RESULTS / "arena"), "mlp"))
    papers = spreads(pd.read_csv(Path(__file__).with_suffix(".csv")).ratio)
    designs = {
        "9, like the paper's": [(papers, 9)],
        "32, like TabArena's": [(arena, 32)],
        "49, like TabArena's": [(arena, 49)],
        "49, of which 17 are like the paper's": [(arena, 32), (papers, 17)],
    }
    headings = ["Tables", "Median reach", "Within 1.5%", *(f"Detects {ratio:g}" for ratio in TRUE_RATIOS)]
    table("Imaginary studies", headings, ([name, *row(sources)] for name, sources in designs.items()))
