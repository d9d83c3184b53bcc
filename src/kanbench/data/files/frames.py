"""Cells from tables that have types of their own: Parquet files and DataFrames."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.layout import check_names
from kanbench.data.table import as_text

_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}


def _unpacked_bytes(column: pa.ChunkedArray) -> int:
    """A long text that many rows repeat is stored once."""
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(own).as_py() or 0 for own in lengths)


def _cells(name: str, column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(column.type):
        raise UserError(f"the column {name!r} holds lists or records, not plain values.")
    if pa.types.is_integer(column.type) or pa.types.is_duration(column.type):  # a long identifier keeps its digits
        return (column.cast(pa.string()).to_pandas() + f" {getattr(column.type, 'unit', '')}".rstrip()).fillna("")
    is_bytes = pa.types.is_binary(getattr(column.type, "value_type", column.type))  # as some writers store text
    return frame_cells((column.cast(pa.string()) if is_bytes else column).to_pandas())


def read_parquet(raw: bytes) -> tuple[pd.DataFrame, set[str]]:
    """Floats and text, and the names of the columns that were saved as categories."""
    pa.array(pd.PeriodIndex([], freq="D"))  # which makes pandas register its types with Arrow
    file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
    size, schema = file.metadata, file.schema_arrow
    check_names([" ".join(name.split()) for name in schema.names])
    limits.check("cells", size.num_rows * size.num_columns)
    limits.check("unpacked bytes", sum(size.row_group(n).total_byte_size for n in range(size.num_row_groups)))
    texts = [
        part.path for part in file.schema if part.physical_type == "BYTE_ARRAY" and part.logical_type.type != "DECIMAL"
    ]
    table = pyarrow.parquet.ParquetFile(io.BytesIO(raw), read_dictionary=texts).read()
    limits.check("unpacked bytes", sum(map(_unpacked_bytes, table.columns)))
    names = {name: " ".join(name.split()) for name in schema.names if not name.startswith("__index_level_")}
    described = (schema.pandas_metadata or {}).get("columns", [])
    categories = {names.get(part["field_name"], "") for part in described if part["pandas_type"] == "categorical"}
    return pd.DataFrame({tidy: _cells(tidy, table[name]) for name, tidy in names.items()}), categories


def frame_cells(values: pd.Series) -> pd.Series:
    """A DataFrame's column as floats, or as the text that a file would hold."""
    if values.dtype.kind == "m":
        return (values.dt.total_seconds().astype("str") + " s").fillna("")
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype.kind == "M":
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("str").fillna("")
    if values.dtype != "category" and pd.api.types.infer_dtype(values.dropna()) in _NUMERIC:
        return pd.to_numeric(values).astype(float)
    codes, levels = pd.factorize(values)
    texts = np.array([*(as_text(level).strip() for level in levels), ""], object)  # a missing cell's code is -1
    return pd.Series(texts[codes], values.index, "str")
