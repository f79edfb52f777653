"""A certificate's file, and what its claim asks a proof to show."""

import functools
import gzip
import hashlib
import json
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from .ball_rules import Ball
from .network import HUGE, Array, Model, RefusedError, require
from .onnx_file import read_model
from .proof import STEPS, TYPES, Case, Proof
from .reduction import EXAMINE, Reduction
from .vnnlib_file import read_property

FORMAT = 1
CLAIM, PROOF = "claim.json", "proof.bin"
MOST_CLAIM_BYTES, MOST_ARRAY_BYTES, MOST_PROOF_BYTES, MOST_SHRINKAGE = 2**26, 2**28, 2**36, 200

_NORMS = {"linf": ("L-inf", 0), "l2": ("L2", 2), "l1": ("L1", 1)}  # the name, and any power
_KEYS = {"format", "kind", "model_sha256", "mean", "std"}
_KEYS_OF = {
    "property": {"property_sha256"},
    "distance": {
        *("index", "input", "low", "high", "norm", "scale", "prediction", "target"),
        *("radius", "witness", "upper"),
    },
}
Claim = dict[str, Any]


def read_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    return gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data


def check(
    model: bytes,
    certificate: Path,
    specification: bytes | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> Claim:
    """The certificate's claim, if it is proved of this ONNX file. Otherwise RefusedError."""
    try:
        with zipfile.ZipFile(certificate) as archive, np.errstate(all="ignore"):
            claim = read_claim(archive)
            require(claim["model_sha256"] == _hash(model), "it is about another model")
            normalisation = json.dumps([claim["mean"], claim["std"]])
            read = _cached_model(model, normalisation)
            if claim["kind"] == "distance":
                require(specification is None, "it is about a distance, and not the property")
                proof = _distance(claim, read)
            else:
                proof = _property(claim, read, specification)
            with archive.open(PROOF) as stream:
                proof.follow(read_steps(stream, on_step))
            return claim
    except RefusedError:
        raise
    except Exception as error:  # whatever fails to parse, fit or index proves nothing
        raise RefusedError(f"malformed: {type(error).__name__}: {str(error)[:200]}") from error


def read_claim(archive: zipfile.ZipFile) -> Claim:
    require(sorted(archive.namelist()) == [CLAIM, PROOF], f"it must hold {CLAIM} and {PROOF}")
    for name, most in ((CLAIM, MOST_CLAIM_BYTES), (PROOF, MOST_PROOF_BYTES)):
        entry = archive.getinfo(name)
        require(entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "not deflated")
        on_disk = min(entry.compress_size, Path(str(archive.filename)).stat().st_size)
        require(
            entry.file_size <= min(most, 2**24 + MOST_SHRINKAGE * on_disk), f"{name} is too large"
        )
    with archive.open(CLAIM) as stream:
        claim: Claim = json.loads(stream.read(MOST_CLAIM_BYTES), object_pairs_hook=_without_repeats)
    require((given := repr(claim["format"])) == str(FORMAT), f"its format is {given:.20}")
    odd = claim.keys() ^ (_KEYS | _KEYS_OF[claim["kind"]])
    require(not odd, f"the claim lacks keys, or has unknown ones: {sorted(odd)!s:.100}")
    return claim


def read_steps(
    stream: IO[bytes], on_step: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, list[Array]]]:
    rules = list(STEPS)
    while code := stream.read(1):
        rule, arguments = rules[code[0]], []
        for kind in STEPS[rule]:
            type_code, count = struct.unpack("<BI", stream.read(5))
            dtype = np.dtype(TYPES[type_code])
            require(dtype.kind == kind, "an array has the wrong type")
            require(count * 8 <= MOST_ARRAY_BYTES, "an array is too large")
            array = np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
            arguments.append(array.astype(np.int64) if kind == "i" else _numbers(array))
        on_step()
        yield rule, arguments


def describe(claim: Claim) -> str:
    if claim["kind"] == "property":
        text = f"unsat: no input meets the property {claim['property_sha256'][:12]}"
    else:
        target, radius, upper = claim["target"], claim["radius"], claim["upper"]
        wins = "has a class other than {prediction}" if target is None else "has class {target}"
        norm = ("" if claim["scale"] is None else "scaled ") + _NORMS[claim["norm"]][0]
        sides = [] if radius is None else [f"no input within {norm} {radius!r} {wins}"]
        sides += (
            [] if upper is None else [f"the witness within {upper!r} {'does' if sides else wins}"]
        )
        ends = f"{_domain(claim)[0].min():g} to {_domain(claim)[1].max():g}"
        digest = _hash(np.array(claim["input"], "<f8").tobytes())[:12]
        name = "" if claim["index"] is None else f" {claim['index']}"
        text = f"input{name} ({digest}), domain {ends}: {'; '.join(sides).format_map(claim)}"
    shown = [
        f"{key} {np.unique(claim[key])[:6].tolist()}"
        for key in ("mean", "std")
        if claim[key] is not None
    ]
    return text + (f" (normalised by {', '.join(shown)})" if shown else "")


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _without_repeats(pairs: list[tuple[str, Any]]) -> Claim:
    require(len(dict(pairs)) == len(pairs), "the claim has a key twice")
    return dict(pairs)


def _numbers(given: Any) -> Array:
    array = np.asarray(given)
    require(array.dtype.kind in "if" and array.ndim <= 1, "numbers are expected")
    array = array.astype(np.float64)
    require((np.abs(array) < HUGE).all(), "a number is too large, or NaN")
    return array


def _domain(claim: Claim) -> list[Array]:
    """Its two ends. Null leaves a feature unbounded."""
    ends = []
    for key, infinity in (("low", -np.inf), ("high", np.inf)):
        given = claim[key] if isinstance(claim[key], list) else [claim[key]]
        finite = _numbers([0 if end is None else end for end in given])
        ends.append(np.where([end is None for end in given], infinity, finite))
    return ends


@functools.lru_cache(1)
def _cached_model(model: bytes, normalisation: str) -> Model:
    mean, std = (None if each is None else _numbers(each) for each in json.loads(normalisation))
    return read_model(model, mean, std)


def _proof(model: Model, cases: list[Case], *ball: Any) -> Proof:
    return Proof(model.net, np.append(model.outputs, np.arange(1, model.net.first)), cases, *ball)


def _property(claim: Claim, model: Model, specification: bytes | None) -> Proof:
    require(specification is not None, "it is about a property: give its file with --property")
    assert specification is not None
    require(claim["property_sha256"] == _hash(specification), "it is about another property")
    text = specification.decode("utf-8-sig", errors="replace")
    return _proof(model, read_property(text, model.net.first - 1, len(model.outputs), model.ending))


def _distance(claim: Claim, model: Model) -> Proof:
    x = _numbers(claim["input"]).reshape(model.net.first - 1)
    low, high = (np.broadcast_to(end, x.shape) for end in _domain(claim))
    scale = _numbers(1 if claim["scale"] is None else claim["scale"])
    require(claim["norm"] in _NORMS and (scale >= 0).all(), "no such norm or scale")
    power = _NORMS[claim["norm"]][1]
    require(((low <= x) & (x <= high)).all(), "the input lies outside the domain")
    radius, upper, index, target = (claim[key] for key in ("radius", "upper", "index", "target"))
    leader, classes = claim["prediction"] if target is None else target, len(model.outputs)
    require(all(type(k) in (int, type(None)) for k in (index, target)), "malformed index or target")
    require(
        all(type(k) is int and 0 <= k < classes for k in (claim["prediction"], leader)),
        "no such class",
    )
    require(classes > 1 and (radius, upper) != (None, None), "it claims nothing")
    # An input is adversarial where, for some clause, the first of each pair is not ahead.
    rivals = [k for k in range(classes) if k != leader]
    clauses = [[(leader, k)] for k in rivals] if target is None else [[(k, leader) for k in rivals]]

    def ball(size: float) -> tuple[Array, Array]:
        reach = np.nextafter(size * scale, np.inf)
        ends = np.nextafter(x - reach, -np.inf), np.nextafter(x + reach, np.inf)
        ends = np.where(scale > 0, ends[0], x), np.where(scale > 0, ends[1], x)
        return np.maximum(ends[0], low), np.minimum(ends[1], high)

    require((upper is None) == (claim["witness"] is None), "a witness goes with an upper bound")
    if upper is not None:
        witness = _numbers(claim["witness"]).reshape(x.shape)
        require(((low <= witness) & (witness <= high)).all(), "the witness lies outside the domain")
        near = np.abs(witness - x) <= _numbers(upper).item() * scale * (1 - 2.0**-51)
        if power:
            shares = (np.abs(witness - x) / (upper * scale))[witness != x] ** power
            near &= math.fsum(shares) <= 1 - power * 2.0**-51 - 2.0**-52
        require(near.all() and type(upper) in (int, float), "the witness is not within its bound")
        behind = _behind(model, witness, [pair for clause in clauses for pair in clause])
        require(behind.any() if target is None else behind.all(), "the witness is not adversarial")
    if radius is None:
        return _proof(model, [])
    require(type(radius) in (int, float) and _numbers(radius) >= 0, "the radius must be 0 or more")
    box = ball(float(radius))
    ties = [{frozenset({(a, 1.0), (b, -1.0)}): 0.0 for a, b in clause} for clause in clauses]
    within = Ball(x, np.broadcast_to(scale, x.shape), power, float(radius)) if power else None
    return _proof(model, [Case(*box, conditions) for conditions in ties], ball, within)


def _behind(model: Model, point: Array, pairs: list[tuple[int, int]]) -> Array:
    """For each pair of classes, whether the first is surely behind the second at a point."""
    net, each = model.net.copy(), np.arange(len(pairs))
    net.low[1 : net.first] = net.high[1 : net.first] = point
    net.margins = np.zeros((len(net.low), len(pairs)))
    first, second = model.outputs[np.array(pairs).T]
    net.margins[first, each], net.margins[second, each] = -1, 1
    fates = np.full(len(net.low) - 1, EXAMINE)
    return Reduction(net, fates, np.zeros(0, int), relax=False).run()[1] > 0
