"""DataModules for tables whose columns are not known in advance."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from kanbench import UserError
from kanbench.data import sources
from kanbench.data.base import TableModule
from kanbench.data.encoder import Preprocessing
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.splits import Split
from kanbench.data.table import Table
from kanbench.paths import find_data


@dataclass(kw_only=True, eq=False)
class _Inferred(ReadOptions, TableModule):
    trained_schema = None

    def _load(self, path: Path, target: str) -> Table:
        options = ReadOptions(**{field.name: getattr(self, field.name) for field in fields(ReadOptions)})
        return read_table(
            path,
            target,
            options,
            drop=self.drop or [],
            group_by=self.group_by,
            order_by=self.order_by,
            drop_incomplete=self.drop_incomplete,
            weight_by=self.weight_by,
            trained=self.trained_schema,
            legacy=self.legacy_split,
        )

    def split_rows(self) -> Split:
        train, val, test = super().split_rows()
        if (is_outlier := self.table.is_outlier) is None:
            return Split(train, val, test)
        return Split(train[~is_outlier[train]], val[~is_outlier[val]], test)

    def with_preprocessing(self, trained: Preprocessing) -> Self:
        """A stored model may have read a column as another kind than today's rules would."""
        if self.trained_schema is None and self.table.fingerprint != trained.identity["table"]:
            # Format 1 kept outliers, and neither it nor format 2 took the marker -999 for -999.0.
            for earlier in ({}, {"numeric": [trained.schema.target]}, {"missing": None}):
                again = replace(self, **earlier)  # type: ignore[arg-type]
                again.trained_schema = trained.schema  # type: ignore[assignment]
                with suppress(UserError):
                    return again.with_preprocessing(trained)
        return super().with_preprocessing(trained)


@dataclass(kw_only=True, eq=False)
class File(_Inferred):
    """A CSV, TSV, Parquet or xlsx file.

    Args:
        path: The file. A relative path that does not exist is looked for in the data folder.
        target: The column to predict.
    """

    path: str
    target: str

    @property
    def dataset(self) -> str:
        return Path(self.path.removesuffix(".gz")).stem

    def load(self) -> Table:
        return self._load(find_data(self.path), self.target)


@dataclass(kw_only=True, eq=False)
class UCI(_Inferred):
    """Any data set that `ucimlrepo` serves, stored as its features and then its target.

    Args:
        id: The number in the data set's address at UCI.
        target: The column to predict, by default UCI's first target.
    """

    id: int
    target: str | None = None

    @property
    def dataset(self) -> str:
        return f"uci_{self.id}" + ("_" + "".join(filter(str.isalnum, self.target)) if self.target else "")

    def _arrange(self, frame: pd.DataFrame, variables: Any) -> pd.DataFrame:
        roles = dict(zip(variables["name"], variables["role"]))
        target = self.target or next((name for name in frame if roles.get(name) == "Target"), None)
        if target not in frame:
            raise UserError(f"set `target` to a column of UCI id {self.id}: {', '.join(frame)}.")
        return frame[[*(name for name in frame if roles.get(name, "Feature") == "Feature" and name != target), target]]

    def load(self) -> Table:
        path = sources.find(self.dataset) or sources.download(self.dataset, self.id, None, self._arrange)
        if not (self.target or sources.was_downloaded(path)):
            raise UserError(
                f"{path} was put there by hand, so its target is not known. "
                f"Use --config table --data.path {path} --data.target COLUMN."
            )
        return self._load(path, self.target or pd.read_csv(path, nrows=0).columns[-1])
