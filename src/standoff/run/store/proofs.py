"""A store's certificates: where a record's lie, and what is left of a record without its proof."""

import secrets
from dataclasses import replace
from pathlib import Path

from standoff.exact.certificates.destination import Destination, file_name
from standoff.run.store.folder import Store
from standoff.run.store.records import Cell, Record

PROVED, REFUSED = "proved", "refused"


def new_prefix() -> str:
    return f"{secrets.token_hex(8)}-"


def destination(store: Store, record: Record, earlier: Path | None = None) -> Destination:
    return Destination(store.folder / "certificates", None, record.certificates or "", earlier)


def certificate(store: Store, cell: Cell) -> Path:
    return destination(store, cell.record).file(cell.record.index[cell.row])


def certificate_name(cell: Cell) -> str:
    """Many times quicker to make than its path."""
    return file_name(cell.record.certificates or "", cell.record.index[cell.row])


def radius_proved(cell: Cell) -> float | None:
    """None if it claims no lower bound."""
    return cell.record.epsilon if cell.verdict == "robust" else cell.record.lower or None


def without_proofs(record: Record, rows: list[int], reason: str | None) -> Record:
    """Its witnesses stay. Only a record of one input has a `lower`."""
    if not rows:
        return record
    return replace(
        record,
        lower=0.0,
        status=record.status and "open",
        verdict=[
            "unknown" if k in rows and v == "robust" else v for k, v in enumerate(record.verdict)
        ],
        accepted=[accepted and k not in rows for k, accepted in enumerate(record.accepted)],
        reason=reason,
    )
