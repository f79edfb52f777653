"""Checksums for files that have none of their own and are dear to make again."""

import re
from pathlib import Path

from standoff.data.atomic import write_atomically
from standoff.run.store.files import digest_bytes


def seal(path: Path) -> None:
    write_atomically(_seal_of(path), digest_bytes(path.read_bytes()).encode())


def unseal(path: Path) -> None:
    """Before the file is changed on purpose."""
    _seal_of(path).unlink(missing_ok=True)


def is_damaged(path: Path) -> bool:
    """False if it is absent, or if it has no seal that can be read."""
    try:
        sealed = _seal_of(path).read_text(errors="replace")
        found = digest_bytes(path.read_bytes())
    except FileNotFoundError:
        return False
    return bool(re.fullmatch("[0-9a-f]{20}", sealed)) and sealed != found


def _seal_of(path: Path) -> Path:
    return path.with_suffix(".seal")
