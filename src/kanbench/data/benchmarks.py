"""A benchmark's tables, with its official splits if it has any: OpenML's tasks, and folders with an index."""

import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data import sources, splits
from kanbench.data.base import TableModule
from kanbench.data.index import read_index
from kanbench.data.table import Table, Task
from kanbench.paths import find_data


@dataclass
class Source:
    frame: pd.DataFrame
    target: str
    task: Task
    test_folds: np.ndarray | None  # [rows, repeats] the fold in which each row is tested, or -1


@dataclass(kw_only=True, eq=False)
class _Benchmark(TableModule):
    """Where there are official splits, `fold` picks one of their folds, and `split_seed` one of their repeats."""

    has_own_folds = is_typed = True

    def open(self) -> Source:
        raise NotImplementedError

    def load(self) -> Table:
        source = self.open()
        table = self.table_of(source.frame, source.target, source.task, source.test_folds)
        if source.test_folds is not None and (self.group_by or self.order_by or self.split != "folds"):
            raise UserError(f"{self.dataset} has official splits, so group_by, order_by and split do not apply.")
        return table

    def split_rows(self) -> splits.Split:
        test_folds = self.table.test_folds
        if test_folds is None:
            if self.fold >= self.folds:
                raise UserError(f"fold must be from 0 to {self.folds - 1}.")
            return super().split_rows()
        folds, repeats = test_folds.max() + 1, test_folds.shape[1]
        if self.fold >= folds or self.split_seed >= repeats:
            raise UserError(
                f"{self.dataset} has {folds} fold(s) and {repeats} repeat(s), which split_seed picks from 0."
            )
        is_test = test_folds[:, self.split_seed] == self.fold
        others, groups = np.flatnonzero(~is_test), self.groups()
        train, val = splits.hold_validation(self.table, others, groups, self.val_fraction, self.split_seed)
        return splits.Split(train, val, np.flatnonzero(is_test))


@dataclass(kw_only=True, eq=False)
class Indexed(_Benchmark):
    """One table of a folder that has an index.csv.

    Args:
        folder: The folder. A relative path that does not exist is looked for in the data folder.
        entry: The table's name in the index.
    """

    folder: str
    entry: str

    @property
    def dataset(self) -> str:
        return self.entry

    def open(self) -> Source:
        folder = find_data(self.folder)
        about = read_index(folder).get(self.entry)
        if about is None:
            raise UserError(f"{folder / 'index.csv'} does not list {self.entry!r}.")
        frame = _read_csv(folder, self.entry, dict.fromkeys(about.categorical, str))
        if frame is None:
            raise UserError(f"{folder} has no {self.entry}.csv.gz or {self.entry}.csv.")
        if about.rows not in (None, len(frame)):
            raise UserError(f"{self.entry} has {len(frame):,} rows, and its index says {about.rows:,}.")
        as_text = [*about.categorical, *([about.target] if about.task == "classification" else [])]
        _require_numbers(frame.drop(columns=as_text, errors="ignore"), self.entry)
        test_folds = _read_csv(folder / "splits", self.entry, int)
        if test_folds is not None and len(test_folds) != len(frame):
            raise UserError(f"{self.entry} has {len(frame):,} rows, and its splits have {len(test_folds):,}.")
        return Source(frame, about.target, about.task, None if test_folds is None else test_folds.to_numpy())


def _require_numbers(frame: pd.DataFrame, table: str) -> None:
    """One odd cell would otherwise make a category of a column of numbers."""
    for name, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
        cells = cells.dropna().astype(str)
        is_number = pd.to_numeric(cells.str.replace(",", "", regex=False), errors="coerce").notna()
        odd = cells[pd.to_numeric(cells, errors="coerce").isna()]
        if is_number.mean() > 0.5 and len(odd):
            raise UserError(
                f"{table}: column {name!r} is mostly numbers, but data row {odd.index[0] + 1} has {odd.iloc[0]!r}. "
                "Write plain numbers and blanks, or list it under categorical_columns."
            )


def _read_csv(folder: Path, name: str, types: Any) -> pd.DataFrame | None:
    for path in (folder / f"{name}.csv.gz", folder / f"{name}.csv"):
        if path.is_file():
            return sources.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    return None


def _frame_of(dataset: Any) -> pd.DataFrame:
    """Of one of openml's data sets. Its own reader fails on a sparse one, with pandas 3."""
    if dataset.format.lower() != "sparse_arff":
        return pd.DataFrame(dataset.get_data(dataset_format="dataframe")[0])
    import arff

    with open(dataset.data_file, encoding="utf-8") as stream:
        content = arff.load(stream)
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    return frame.drop(columns=[dataset.row_id_attribute, *(dataset.ignore_attribute or ())], errors="ignore")


@dataclass(kw_only=True, eq=False)
class OpenML(_Benchmark):
    """A supervised task of OpenML's, with its official splits. It is downloaded once, with the `openml` extra.

    Args:
        task_id: The number of the task, not of its data set.
    """

    task_id: int

    @property
    def dataset(self) -> str:
        return f"openml_{self.task_id}"

    def open(self) -> Source:
        name = f"{self.dataset}.parquet"
        path = sources.find_file(name) or sources.store(name, self._download().to_parquet)
        try:
            frame = pd.read_parquet(path)
            about = frame.attrs
            test_folds = np.stack([frame.pop(column) for column in about["repeats"]], axis=1)
        except (ValueError, OSError, KeyError) as error:
            raise UserError(f"{path} is damaged ({error}). Delete it.") from error
        return Source(frame, about["target"], about["task"], test_folds)

    def _download(self) -> pd.DataFrame:
        if not find_spec("openml"):
            raise UserError("OpenML's tasks need the openml extra: pip install '.[openml]'")
        try:
            return sources.within_time(self._fetch, self.dataset)
        except UserError:
            raise
        except Exception as error:  # openml lets through whatever requests, its parsers and pandas raise
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            raise UserError(f"could not download https://www.openml.org/t/{self.task_id}: {cause}") from error

    def _fetch(self) -> pd.DataFrame:
        """The table, with a column of test folds for each repeat."""
        import openml

        # In openml's own cache, a download that was cut off would stay.
        own_cache = Path(openml.config.get_config_as_dict()["cachedir"])
        with tempfile.TemporaryDirectory() as scratch:
            openml.config.set_root_cache_directory(scratch)
            try:
                task = openml.tasks.get_task(self.task_id, download_splits=True)
                if not isinstance(task, (openml.OpenMLClassificationTask, openml.OpenMLRegressionTask)):
                    raise UserError(f"OpenML's task {self.task_id} is neither a classification nor a regression.")
                frame = _frame_of(openml.datasets.get_dataset(task.dataset_id, download_data=True))
                repeats, folds, _ = task.get_split_dimensions()
                test_folds = np.full((len(frame), repeats), -1, np.int16)
                for repeat, fold in np.ndindex(repeats, folds):
                    train, test = task.get_train_test_split_indices(fold, repeat)
                    if len(train) + len(test) != len(frame) or (test_folds[test, repeat] >= 0).any():
                        raise ValueError("its splits do not divide the table's rows")
                    test_folds[test, repeat] = fold
            finally:
                openml.config.set_root_cache_directory(own_cache)
        names = [f"(test fold in repeat {repeat})" for repeat in range(repeats)]
        frame = frame.join(pd.DataFrame(test_folds, frame.index, names))
        kind = "regression" if isinstance(task, openml.OpenMLRegressionTask) else "classification"
        frame.attrs = {"target": task.target_name, "task": kind, "repeats": names}
        return frame
