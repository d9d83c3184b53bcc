from kanbench.data.files.cells import read_cells
from kanbench.data.files.infer import trained_features


def read_features(path, schema, options):
    """A file's features as `predict` reads them, and the notes on it."""
    cells = read_cells(path, options, [column.name for column in schema.columns], keep_blank=True)
    return trained_features(cells, schema, options), cells.notes
