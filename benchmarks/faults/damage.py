"""Damage to the files of a study, as a crash, a bad disk or a careless hand might leave it."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from random import Random

Harm = Callable[[Path, Random], None]


def _cut(path: Path, chance: Random) -> None:
    """Near the end, as after a loss of power."""
    size = path.stat().st_size
    os.truncate(path, size - chance.randint(1, min(size, 3000)))


def _flip_bit(path: Path, chance: Random) -> None:
    content = bytearray(path.read_bytes())
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    path.write_bytes(content)


def _zero(path: Path, chance: Random) -> None:
    content = bytearray(path.read_bytes())
    start = chance.randrange(len(content))
    content[start : start + 256] = bytes(len(content[start : start + 256]))
    path.write_bytes(content)


def _delete(path: Path, chance: Random) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


_ANY = (_cut, _flip_bit, _zero, _delete)
_UNPARSED = (_cut, _zero, _delete)  # a card has no checksum, so a flipped digit would pass
# How often it is chosen, its files within the study's folder, and what may happen to them.
KINDS: dict[str, tuple[int, str, tuple[Harm, ...]]] = {
    "journal": (10, "results/store/*/*.jsonl", (_cut, _flip_bit, _zero)),
    "witnesses": (8, "results/store/*/*.bin", (_cut, _flip_bit, _zero)),
    "certificate": (6, "results/store/*/certificates/*.cert", _ANY),
    "certified network": (2, "results/store/*/certificates/*.onnx", _ANY),
    "claims": (1, "results/store/*/*.claims", (_delete,)),
    "trained network": (1, "results/training/*.safetensors", _ANY),
    "checkpoint": (2, "results/training/*.checkpoint", (_cut, _delete)),
    "model's card": (1, "results/models/*.json", _UNPARSED),
    "chosen inputs": (1, "results/data/*", _UNPARSED),
    "plan": (2, "results/*.json", _UNPARSED),
    "record of jobs": (2, "results/jobs/*.jsonl", _ANY),
    "marker": (3, "results/done/*/*/*", (_cut, _delete)),
    "report": (1, "results/report.html", (_delete,)),
    "Snakemake's folder": (1, ".snakemake", (_delete,)),
}


def damage(folder: Path, chance: Random) -> str | None:
    """Harm one file. Says which and how, unless that changed nothing."""
    [kind] = chance.choices(list(KINDS), [weight for weight, _, _ in KINDS.values()])
    _, pattern, harms = KINDS[kind]
    harm = chance.choice(harms)
    paths = [
        path for path in sorted(folder.glob(pattern)) if harm is _delete or path.stat().st_size
    ]
    if not paths:
        return None
    path = chance.choice(paths)
    before, times = path.is_file() and path.read_bytes(), path.stat()
    harm(path, chance)
    if path.exists():
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # a bad disk tells nobody
        if path.read_bytes() == before:
            return None
    return f"{kind}: {harm.__name__.strip('_').replace('_', ' ')} {path.relative_to(folder)}"
