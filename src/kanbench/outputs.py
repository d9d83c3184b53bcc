"""The rule for a user's folders: kanbench replaces only a file that it wrote, unchanged, and only for the same job.

A job is a phrase, such as "the sweep fair.yaml". Each file gets a receipt, in `.kanbench/` beside it, with its job and
a hash of its content. A command calls `claim` on all its files before it starts work.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kanbench import UserError, paths

RECEIPTS = ".kanbench"


def seen_from(folder: Path, path: Path) -> str:
    """A path as a job names it, so that the two can move together."""
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _receipt_path(path: Path) -> Path:
    path = path.resolve()
    return path.parent / RECEIPTS / f"{path.name}.json"


def _receipt(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(_receipt_path(path).read_bytes())
    except OSError, ValueError:
        return None


def _write_receipt(path: Path, job: str, contents: list[Path]) -> None:
    hashes = [_hash(content) for content in contents if content.exists()]
    paths.write_text(_receipt_path(path), json.dumps({"job": job, "hashes": hashes}))


def _hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _objection(path: Path, job: str | None) -> str | None:
    if not path.exists():
        return None
    if not path.is_file():
        return "is not an ordinary file"
    if path.stat().st_size == 0:  # such as a temporary file, made for the purpose
        return None
    receipt = _receipt(path)
    if receipt is None:
        return "is not known to be kanbench's"
    if _hash(path) not in receipt["hashes"]:
        return "has been changed since kanbench wrote it"
    if job is not None and receipt["job"] != job:
        return f"belongs to another job ({receipt['job']})"
    return None


def claim(job: str, *files: Path) -> None:
    """Refuse, unless this job may write every one of the files."""
    for path in files:
        if objection := _objection(path, job):
            raise UserError(f"{path} {objection}, so kanbench will not overwrite it. Move it, or write elsewhere.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UserError(f"cannot write {path}: {folder} is not a folder that you can write to.")


@contextmanager
def writing(path: Path, job: str) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is whole."""
    claim(job, path)
    with paths.replacing(path.resolve()) as partial:
        yield partial
        claim(job, path)
        # Both contents are on the receipt, so that a kill at any moment leaves a file that is known.
        _write_receipt(path, job, [partial, path])


def write_text(path: Path, text: str, job: str) -> None:
    with writing(path, job) as partial:
        partial.write_text(text, encoding="utf-8")


def discard(path: Path, job: str | None = None) -> None:
    """Delete a file that is out of date, if kanbench wrote it, for this job if one is named."""
    if has_receipt(path) and _objection(path, job) is None:
        path.unlink(missing_ok=True)
        _receipt_path(path).unlink()


def has_receipt(path: Path) -> bool:
    return _receipt(path) is not None


def recognise(job: str, *files: Path) -> None:
    """Give receipts to files that are kanbench's on other evidence. Format 1 had none, and a copy may lose them."""
    for path in files:
        if path.is_file() and not has_receipt(path):
            _write_receipt(path, job, [path])
