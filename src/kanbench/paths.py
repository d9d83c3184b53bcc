"""Where shipped configs and data live, and how files are written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from kanbench import UserError

PARTIAL = ".partial-"
_PACKAGE = Path(__file__).parent
# A wheel carries a copy of the checkout's configs/.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"


def look_for_config(name: str | Path, beside: Path = Path()) -> Path | None:
    """A file of that name, or else a shipped config: `configs/spam.yaml`, `spam.yaml` or `spam`."""
    shipped = CONFIGS / Path(name).as_posix().removeprefix("configs/")
    paths = (beside / name, shipped, Path(f"{shipped}.yaml"))
    return next((path for path in paths if path.exists() and not path.is_dir()), None)


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    if path := look_for_config(name, beside):
        return path
    known = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.yaml")))
    raise UserError(f"there is no config file {name}. The shipped data sets are: {known}.")


def data_folders() -> list[Path]:
    """The data folder, then the user's cache, which takes downloads when the first is read-only."""
    named = os.environ.get("KANBENCH_DATA")
    return [*([Path(named).expanduser()] if named else []), platformdirs.user_cache_path("kanbench")]


def find_data(name: str) -> Path:
    """A relative path that does not exist is looked for in the data folder."""
    path = Path(name).expanduser()
    stored = data_folders()[0] / path
    return stored if stored.exists() and not path.exists() else path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole.

    This is for folders that kanbench made for the purpose. Anywhere else, write through `kanbench.outputs`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
