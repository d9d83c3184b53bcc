"""KAN or MLP? Reproducible answers for tabular data."""


class UserError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""
