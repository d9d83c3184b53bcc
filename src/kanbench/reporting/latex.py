"""Tables as LaTeX, for the booktabs package. Every name stays text."""

import pandas as pd

_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "²": "$^2$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}
_MARKS = {"best": r"\textbf{%s}", "close": r"\underline{%s}"}


def latex(table: pd.DataFrame, marks: pd.DataFrame | None = None) -> str:
    """A table of text whose first two columns are names. `marks` says which cells are `best` or `close`."""

    def line(cells: pd.Index | pd.Series, marked: list[str]) -> str:
        escaped = ("".join(_ESCAPES.get(character, character) for character in cell) for cell in cells)
        return " & ".join(_MARKS.get(mark, "%s") % cell for cell, mark in zip(escaped, marked)) + r" \\"

    plain = [""] * table.shape[1]
    rows = [line(row, plain if marks is None else list(marks.loc[index])) for index, row in table.iterrows()]
    opening = rf"\begin{{tabular}}{{ll{'r' * (table.shape[1] - 2)}}}"
    body = [r"\toprule", line(table.columns, plain), r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([opening, *body, "\\end{tabular}\n"])
