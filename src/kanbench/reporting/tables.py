"""The report's tables."""

import re

import pandas as pd

from kanbench.reporting import statistics
from kanbench.reporting.results import CLASSIFICATION, REGRESSION
from kanbench.reporting.study import Study
from kanbench.reporting.verdict import figure

HEADINGS = {
    "balanced_accuracy": "Balanced acc.",
    **{name: name.upper() for name in ("f1", "fpr", "fnr", "auroc", "rmse", "mae")},
    **{"r2": "R²", "dataset": "Data set", "epoch_seconds": "s / epoch", "flops_per_row": "FLOPs / row"},
}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "²": "$^2$",
}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def table2(study: Study) -> pd.DataFrame:
    """Means and standard deviations of the chosen runs' test scores. Classification scores are in per cent.

    As in the paper, seconds per epoch are averaged over all widths. Sizes are those of the median chosen run.
    """
    keys = ["dataset", "model"]
    groups = study.chosen.groupby(keys, sort=False)
    table = groups[["width", "parameters", "flops_per_row"]].quantile(0.5, interpolation="lower")
    for metric in CLASSIFICATION + REGRESSION:
        scores, scale = groups[f"test_{metric}"], 100 if metric in CLASSIFICATION else 1
        if scores.count().any():
            table[metric], table[f"{metric}_sd"] = scale * scores.mean(), scale * scores.std()
    table["epoch_seconds"], table["runs"] = study.runs.groupby(keys).epoch_seconds.mean(), groups.size()
    table = table.reset_index()
    if study.printed is not None:
        table = table.merge(study.printed.set_index(keys).add_prefix("printed_").reset_index(), "left", keys)
    return table


def _cell(row: pd.Series, name: str) -> str:
    value, spread = row.get(name), row.get(f"{name}_sd")
    if pd.isna(value):
        return ""
    metric = name.removeprefix("printed_")
    form = ".2f" if metric in CLASSIFICATION else ".4g" if metric in REGRESSION else ".2g" if value < 1 else ",.0f"
    form = ".3g" if metric == "epoch_seconds" else form
    return f"{value:{form}}" + ("" if pd.isna(spread) else f" ± {spread:{form}}")


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`table2` as text, with each printed row beneath ours."""
    names = [name for name in table.columns[2:] if not re.search("^printed_|_sd$", name)]
    rows = []
    for _, row in table.iterrows():
        rows.append([row.dataset, row.model, *(_cell(row, name) for name in names)])
        if pd.notna(row.get("printed_accuracy")):
            rows.append([row.dataset, f"{row.model}, as printed", *(_cell(row, f"printed_{name}") for name in names)])
    return pd.DataFrame(rows, columns=[HEADINGS.get(name, name.capitalize()) for name in ("dataset", "model", *names)])


def latex(table: pd.DataFrame) -> str:
    def line(cells: pd.Index | pd.Series) -> str:
        return " & ".join("".join(_LATEX.get(c, c) for c in cell) for cell in cells) + r" \\"

    body = [line(table.columns), r"\hline", *(line(row) for _, row in table.iterrows())]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{ll{'r' * (table.shape[1] - 2)}}}",
            r"\hline",
            *body,
            r"\hline",
            "\\end{tabular}\n",
        ]
    )


def difference_table(study: Study, second: str) -> pd.DataFrame:
    """KAN minus `second`, in each data set's own metric."""
    rows = []
    for dataset, row in statistics.differences(study, "kan", second).dropna().iterrows():
        metric = study.metric(dataset)
        sign = -1 if metric == "rmse" else 1
        low, high = (figure(value, metric, "+") for value in sorted((sign * row.low, sign * row.high)))
        cells = [
            figure(sign * row["mean"], metric, "+"),
            f"{low} to {high}",
            f"{row.splits:.0f}",
            f"{row.p_holm:.2g}",
        ]
        finding = f"{row.winner} is better" if row.winner else "no detectable difference"
        rows.append([dataset, "RMSE" if sign < 0 else "accuracy points", *cells, finding])
    return pd.DataFrame(
        rows, columns=["Data set", "Measure", "Difference", "95% interval", "Splits", "Holm's p", "Finding"]
    )
