"""The look that every page and figure shares."""

import base64
import io
import warnings
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#B8A800"]
COLOURS += ["#882255", "#332288", "#6B4226", "#44AA99"]  # for the rare study with more models
GREY = "#8a8f98"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.formatter.useoffset": False,
            "axes.prop_cycle": matplotlib.cycler(color=COLOURS),  # type: ignore[attr-defined]
            "legend.frameon": False,
            "text.parse_math": False,  # a $ in a user's name is a $
            "svg.fonttype": "none",
            "svg.hashsalt": "kanbench",
            "pdf.fonttype": 42,
        }
    )


def model_colours(models: list[str]) -> dict[str, str]:
    """The same in every study for the three main ones."""
    order = dict.fromkeys(["kan", "mlp", "boosting", *(model for model in models if model != "trivial")])
    return {model: COLOURS[index % len(COLOURS)] for index, model in enumerate(order)} | {"trivial": GREY}


def short(name: str, width: int = 26) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def panels(count: int, columns: int = 3, left: float = 0.75, gap: float = 0.62) -> tuple[Figure, list[Axes]]:
    """A grid with margins fixed in inches, which is several times faster than an automatic layout."""
    columns = min(count, columns)
    rows = -(-count // columns)
    panel_width, panel_height = (2.6, 1.75) if count > 1 else (4.6, 2.7)
    width, height = left + columns * (panel_width + gap) - gap + 0.25, rows * (panel_height + 0.8) + 0.45
    figure = Figure((width, height))
    margins = {
        "left": left / width,
        "right": 1 - 0.25 / width,
        "top": 1 - 0.7 / height,
        "bottom": 0.55 / height,
    }
    grid = figure.add_gridspec(rows, columns, wspace=gap / panel_width, hspace=0.8 / panel_height, **margins)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def embedded(figure: Figure) -> str:
    """The figure as a data URI. As an image, an SVG can run nothing."""
    buffer = io.BytesIO()
    with style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)
