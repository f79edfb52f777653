"""Append-only records that many jobs on many hosts can write at once.

A writer locks a *lane*, a JSON Lines file that bears its host's name, so no two writers share a
file even where locks do not reach across hosts. Later writers on that host reuse the lane.
Readers wait for no lock. Arrays go in a binary file beside the lane.
"""

import fcntl
import itertools
import json
import os
import secrets
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from standoff.errors import StandoffError

FORMAT = 1
_BODY = len(b'{"crc":"00000000",')

Entry = dict[str, Any]
Span = tuple[int, int]  # an attachment's offset and size


class Journal:
    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.kind = folder, kind
        self.damaged: list[str] = []  # names for the broken lines that the last `read` met
        self._lane: BinaryIO | None = None

    def read(self) -> list[Entry]:
        """Whole entries that were not withdrawn, oldest first."""
        broken: list[str] = []
        entries = [entry for path in self._lanes() for entry in _read_lane(path, broken)]
        withdrawn = {name for entry in entries for name in entry.get("withdraws", ())}
        self.damaged = [name for name in broken if name not in withdrawn]
        renamed = {old: new for e in entries if "renames" in e for old, new in e["renames"].items()}
        for entry in entries if renamed else ():
            if entry.get("recipe") in renamed:
                entry["recipe"] = renamed[entry["recipe"]]
        standing = (e for e in entries if "withdraws" not in e and e["id"] not in withdrawn)
        return sorted(standing, key=lambda entry: entry["time"])

    def append(self, fields: Entry, **attachments: bytes) -> None:
        """Return once the entry is on disk. Its attachments are there before it is."""
        if self._lane is None:
            self._lane = self._take_lane()
        entry = {"format": FORMAT, "id": secrets.token_hex(8), "time": time.time(), **fields}
        if attachments:
            entry["checksums"] = {name: zlib.crc32(data) for name, data in attachments.items()}
            with Path(self._lane.name).with_suffix(".bin").open("ab") as arrays:
                for name, content in attachments.items():
                    entry[name] = [arrays.tell(), len(content)]
                    arrays.write(content)
                _sync(arrays)
        text = json.dumps(entry, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        body = text.encode(errors="replace")[1:]
        try:
            self._lane.write(b'{"crc":"%08x",%s\n' % (zlib.crc32(body), body))
            _sync(self._lane)
        except OSError:
            self.close()  # the lane's next writer cuts off the torn line
            raise

    def withdraw(self, names: Iterable[str]) -> None:
        """Entries by their `id`, or broken lines."""
        self.append({"withdraws": list(names)})

    def rename(self, recipes: dict[str, str]) -> None:
        """From now on, read each of these recipes as the one that it maps to."""
        self.append({"withdraws": [], "renames": recipes})

    def close(self) -> None:
        lane, self._lane = self._lane, None
        if lane is not None:
            lane.close()

    def _lanes(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.kind}-*.jsonl"))

    def _take_lane(self) -> BinaryIO:
        self.folder.mkdir(parents=True, exist_ok=True)
        numbers = itertools.count()
        while True:
            path = self.folder / f"{self.kind}-{socket.gethostname()}-{next(numbers)}.jsonl"
            lane = path.open("a+b")
            try:
                fcntl.flock(lane, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lane.close()
                continue
            lane.seek(0)
            lane.truncate(lane.read().rfind(b"\n") + 1)
            return lane


def read_attachment(lane: Path, span: Span) -> bytes:
    start, size = span
    path = _arrays_beside(lane)
    with path.open("rb", buffering=0) as arrays:
        content = os.pread(arrays.fileno(), size, start)
    if len(content) != size:
        raise StandoffError(f"{path} is truncated")
    return content


@cache  # a report asks once for each sample
def _arrays_beside(lane: Path) -> Path:
    return lane.with_suffix(".bin")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _is_being_written(lane: BinaryIO) -> bool:
    try:
        fcntl.flock(lane, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _read_lane(path: Path, broken: list[str]) -> Iterator[Entry]:
    with path.open("rb") as lane:
        for line in lane:
            if line[8:16] != b"%08x" % zlib.crc32(line[_BODY:-1]):
                if line.endswith(b"\n") or not _is_being_written(lane):
                    broken.append(f"{path.name}:{lane.tell()}:{zlib.crc32(line):08x}")
                continue
            entry = from_json(line)  # several times quicker than the standard library's
            if entry["format"] > FORMAT:
                raise StandoffError(f"{path} was written by a newer version of standoff")
            entry["lane"] = path
            yield entry
