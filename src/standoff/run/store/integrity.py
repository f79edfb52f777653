"""Whether the witnesses, traces and certificates of a record are still what was stored."""

import json
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from standoff.run.store.folder import Store
from standoff.run.store.proofs import certificate
from standoff.run.store.records import Cell, Record
from standoff.run.store.samples import Samples

_FLOAT32_ROUNDING = 1e-5


class Inspector:
    """Reads the attachments that concern `samples`. Of others it sees only if they were cut off."""

    def __init__(self, samples: Samples | None, store: Store) -> None:
        self._samples, self._store, self._metric = samples, store, store.metric
        self._rows = {key: row for row, key in enumerate(samples.keys.tolist())} if samples else {}
        self._sizes: dict[Path | None, int] = {}

    def is_whole(self, record: Record) -> bool:
        for start, size in filter(None, (record.witnesses, record.traces)):
            # Another job may have written since the file was last measured.
            if start + size > self._sizes.get(record.lane, 0) and start + size > self._size(record):
                return False
        if not self._rows or self._rows.keys().isdisjoint(record.inputs):
            return True
        cells = (Cell(record, row) for row in range(len(record.inputs)))
        if record.certificates and any(_is_garbled(certificate(self._store, c)) for c in cells):
            return False
        if record.checksums is None:
            return self._is_plausible(record)
        return all(
            zlib.crc32(record.attachment(span)) == checksum
            for name, checksum in record.checksums.items()
            if (span := getattr(record, name, None))
        )

    def _size(self, record: Record) -> int:
        assert record.lane is not None
        arrays = record.lane.with_suffix(".bin")
        self._sizes[record.lane] = arrays.stat().st_size if arrays.exists() else 0
        return self._sizes[record.lane]

    def _is_plausible(self, record: Record) -> bool:
        """Without checksums: traces parse, and witnesses lie in the domain, at their distances."""
        samples = self._samples
        assert samples is not None
        try:
            if record.traces:
                json.loads(record.attachment(record.traces))
        except ValueError:
            return False
        if record.witnesses is None:
            return True
        points = np.frombuffer(record.attachment(record.witnesses), "<f4")
        points = points.reshape(len(record.inputs), -1)
        for key, distance, point in zip(record.inputs, record.distance, points, strict=True):
            if distance is None or key not in self._rows:
                continue
            if not ((samples.low.ravel() <= point) & (point <= samples.high.ravel())).all():
                return False
            change = point.astype(np.float64) - samples.x[self._rows[key]].ravel()
            if not math.isclose(self._metric.measure(change), distance, rel_tol=_FLOAT32_ROUNDING):
                return False
        return True


def _is_garbled(certificate: Path) -> bool:
    """By the archive's own checksums, so that a bad disk is not taken for a false proof."""
    try:
        with zipfile.ZipFile(certificate) as archive:
            return len(archive.namelist()) != 2 or archive.testzip() is not None
    except FileNotFoundError:  # not every result has one
        return False
    except PermissionError:
        raise
    except Exception:  # a broken archive fails in a dozen ways
        return True
