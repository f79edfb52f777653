"""Fingerprints, and writing a file so that readers see all of it or none."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def digest(*values: object) -> str:
    """A short fingerprint of JSON values."""
    return digest_bytes(json.dumps(values, sort_keys=True, default=str).encode())


def digest_bytes(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it has been written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}{path.suffix}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
