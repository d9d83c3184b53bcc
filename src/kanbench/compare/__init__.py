"""KAN, MLP or trees for a user's own table. Imports are local, since `report` uses this package too."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from kanbench.compare.result import Comparison


def compare(
    frame_or_path: pd.DataFrame | Path | str,
    target: str,
    out: Path | str | None = None,
    *,
    metric: str | None = None,
    threshold: float | None = None,
    workers: int | None = None,
    time_limit: float | None = None,
    drop: list[str] | None = None,
    group_by: str | None = None,
    order_by: str | None = None,
    **reading: Any,
) -> Comparison:
    """`kanbench compare` from Python, with the same options. A DataFrame is stored in `out`, for `explain`."""
    import pandas as pd

    from kanbench import UserError
    from kanbench.compare import study, survey
    from kanbench.data.files.options import ReadOptions
    from kanbench.data.table import as_text

    settings = study.Settings(Path(out) if out else None, metric, threshold, workers, time_limit)
    options = ReadOptions(**reading)
    selection = {"drop": drop or [], "group_by": group_by, "order_by": order_by}
    labels = {}
    if isinstance(frame_or_path, pd.DataFrame):
        path = survey.stored(frame_or_path, settings.out)
        settings.out = path.parent
        labels = {as_text(label).strip(): label for label in pd.Series(frame_or_path.get(target, ())).unique().tolist()}
    else:
        path = Path(frame_or_path)
    table = survey.describe(path, str(target), options, **selection)
    found = study.run_comparison(path, table, asdict(options) | selection, settings)
    if not found.verdict:
        raise UserError(f"every run failed. {found.report} gives the errors.")
    found.labels = labels
    return found
