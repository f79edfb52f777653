"""Checking certificates from Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from standoff import pulse
from standoff.checker import certificate as checker
from standoff.checker.network import RefusedError
from standoff.data.text import read_unpacked
from standoff.errors import StandoffError
from standoff.exact.certificates.destination import EXPORTED
from standoff.models.files import is_onnx, read_onnx_bytes


@dataclass(frozen=True)
class CheckResult:
    """True only if the certificate's claim is proved."""

    proved: bool
    message: str  # the claim in words, or why it was refused
    claim: dict[str, Any] | None = None  # all of claim.json, if it is proved

    def __bool__(self) -> bool:
        return self.proved

    def __repr__(self) -> str:
        return f"{'proved' if self.proved else 'REFUSED'}: {self.message}"


def check(
    model: str | Path, certificate: str | Path, specification: str | Path | None = None
) -> CheckResult:
    """Check a certificate against an ONNX file, and for one from `verify`, its VNN-LIB file.

    A claim says which input, domain and radius it is about: compare those with your own.
    """
    return checked(
        read_subject(model), Path(certificate).expanduser(), read_specification(specification)
    )


def read_subject(model: str | Path) -> bytes:
    if not is_onnx(model):
        raise StandoffError(
            f"a certificate is about an ONNX file, and {model} is not one: "
            f"give the {EXPORTED} that was written beside the certificates"
        )
    return read_onnx_bytes(Path(model).expanduser())


def read_specification(specification: str | Path | None) -> bytes | None:
    return None if specification is None else read_unpacked(Path(specification).expanduser())


def checked(model: bytes, certificate: Path, specification: bytes | None = None) -> CheckResult:
    try:
        claim = checker.check(model, certificate, specification, pulse.beat)
    except RefusedError as refusal:
        return CheckResult(False, str(refusal))
    return CheckResult(True, checker.describe(claim), claim)
