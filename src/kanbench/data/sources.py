"""Finds a data set on disk, or downloads it."""

import os
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import certifi
import pandas as pd
from tqdm import tqdm

from kanbench import UserError
from kanbench.paths import PARTIAL, data_folders, replacing

SHIPPED = Path(__file__).parent / "shipped"
DATA_URL = "https://archive.ics.uci.edu/static/public/{}/data.csv"
OFFLINE = "breast_cancer, spam, gamma, adult, shuttle and poker_dealt"


def find_file(name: str) -> Path | None:
    first, *others = data_folders()
    paths = (folder / name for folder in (first, SHIPPED, *others))
    return next((path for path in paths if path.is_file()), None)


def find(name: str) -> Path | None:
    return find_file(f"{name}.csv.gz")


def store(name: str, write: Callable[[Path], Any]) -> Path:
    """Write a file whole, in the first of the data folders that takes it."""
    for folder in data_folders():
        try:
            with replacing(folder / name) as partial:
                write(partial)
            return folder / name
        except OSError:
            continue
    raise UserError(f"cannot store {name} in {data_folders()[0]}. Set KANBENCH_DATA to a writable folder.")


def was_downloaded(path: Path) -> bool:
    """A gzip header holds the name that the file was written under, and `download` writes under a temporary one."""
    with path.open("rb") as stream:
        return PARTIAL.encode() in stream.read(64)


def read_csv(path: Path, **options: Any) -> pd.DataFrame:
    try:
        return pd.read_csv(path, low_memory=False, **options)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged ({str(error).strip()}). Replace it or delete it.") from error


def read_stored(path: Path, rows: int, columns: int) -> pd.DataFrame:
    frame = read_csv(path, na_values=["?"])
    if frame.shape != (rows, columns):
        found = f"{len(frame):,} rows and {frame.shape[1]} columns"
        raise UserError(f"{path} has {found}, not {rows:,} and {columns}. Replace it or delete it.")
    return frame


def within_time(fetch: Callable[[], Any], name: str) -> Any:
    """The libraries that download have no timeout or progress, so they run in a thread that can be abandoned."""
    timeout = int(os.environ.get("KANBENCH_TIMEOUT", 300))
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(fetch())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    for _ in tqdm(range(timeout), f"Downloading {name}", bar_format="{desc}: {n} s", leave=False):
        if wait([outcome], timeout=1).done:
            return outcome.result()
    raise TimeoutError(f"not finished after {timeout} s; KANBENCH_TIMEOUT sets the limit")


@contextmanager
def _certifis_certificates() -> Iterator[None]:
    """ucimlrepo gives them to its first request only, and some Pythons have no others."""
    is_set = "SSL_CERT_FILE" in os.environ
    os.environ.setdefault("SSL_CERT_FILE", certifi.where())
    try:
        yield
    finally:
        if not is_set:
            del os.environ["SSL_CERT_FILE"]


def download(name: str, uci_id: int, rows: int | None, arrange: Callable[[pd.DataFrame, Any], pd.DataFrame]) -> Path:
    """Store `arrange(table, ucimlrepo's variables)` as `<name>.csv.gz`, if it has the expected rows."""
    from ucimlrepo import fetch_ucirepo

    try:
        with _certifis_certificates():
            fetched = within_time(lambda: fetch_ucirepo(id=uci_id), name)
        frame = fetched.data.original
        if not isinstance(frame.index, pd.RangeIndex):  # a short header turns the first columns into an index
            frame = frame.reset_index()
        # UCI's own count is sometimes that of one part of a set, so only fewer rows than it says are a fault.
        expected = rows or fetched.metadata.num_instances or 0
        if len(frame) < expected or (rows and len(frame) > rows):
            raise ValueError(f"got {len(frame):,} rows, not {expected:,}")
        if frame.iloc[-1:, -1].isna().all() and frame.iloc[:-1, -1].notna().all():
            raise ValueError("the last row was cut off")
        frame = arrange(frame, fetched.variables)
    except UserError:
        raise
    except Exception as error:  # ucimlrepo lets through whatever urllib, json and pandas raise
        cause = f", after {error.__context__}" if error.__context__ else ""
        if rows:
            by_hand = f"gzip it to {data_folders()[0] / name}.csv.gz"
        else:  # only UCI's description says which column is the target
            by_hand = "add --config table --data.path FILE --data.target COLUMN"
        raise UserError(
            f"could not download {name} (UCI id {uci_id}): {type(error).__name__}: {error}{cause}.\n"
            f"Fetch {DATA_URL.format(uci_id)} yourself and {by_hand}, or use a set that needs no network: {OFFLINE}."
        ) from error
    return store(f"{name}.csv.gz", lambda path: frame.to_csv(path, index=False))
