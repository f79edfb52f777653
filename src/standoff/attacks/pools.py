"""Pools of attacks, built in or from a YAML file. Loads neither torch nor numpy."""

import hashlib
import importlib.metadata
import importlib.util
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from standoff.attacks.specs import LIBRARIES, METHODS, AttackSpec, Brendel, Carlini, Custom
from standoff.attacks.specs import Norm as Norm
from standoff.errors import StandoffError

BUILT_IN = ("fast", "balanced", "strong", "milp-seeding", "fast-100", "fast-1k", "fast-10k")
PRESETS = Path(__file__).parent / "presets"

MAX_BYTES = 100_000
MAX_VALUES = 10_000
_FORMAT = 1
# Above this many features an input is treated like CIFAR-10's 3,072 rather than MNIST's 784.
_LARGE_INPUT = 2000
# Each attack becomes a column beside these.
_RESERVED = ("index", "prediction", "label", "distance", "calls", "seconds", "status", "error")
_ALIASES = {"fgsm": "fast_gradient", "noise": "uniform"}


@dataclass(frozen=True)
class Pool:
    name: str
    attacks: dict[str, AttackSpec]

    def only(self, *names: str) -> "Pool":
        return Pool(self.name, {name: self.attacks[name] for name in names})

    def fingerprint(self, name: str, *, seed: int = 0) -> str:
        """Changes with whatever can change this attack's results, which its name cannot."""
        spec = self.attacks[name]
        parts = [spec.module, spec.version, spec.model_dump(mode="json"), seed]
        if isinstance(spec, Custom):
            parts.append(hashlib.sha256(spec.source.read_bytes()).hexdigest())
        elif library := _library_of(spec):
            parts.append(importlib.metadata.version(library))
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def load_pool(
    source: str | Path, *, dataset: str | None = None, shape: Sequence[int] | None = None
) -> Pool:
    """A built-in pool, in the form that suits the dataset or the shape of one input, or a file."""
    if isinstance(source, str) and (name := source.lower()) in BUILT_IN:
        family = "" if name == "fast" else f"-{_family(dataset, shape)}"
        return Pool(name, _read(PRESETS / f"{name}{family}.yaml"))
    path = Path(source).expanduser()
    if not path.is_file():
        raise StandoffError(f"pool {str(source)!r} is no file, nor one of {', '.join(BUILT_IN)}")
    return Pool(path.stem, _read(path))


def _family(dataset: str | None, shape: Sequence[int] | None) -> str:
    if dataset in ("mnist", "cifar10"):
        return dataset
    return "cifar10" if math.prod(shape or ()) > _LARGE_INPUT else "mnist"


def _library_of(spec: AttackSpec) -> str | None:
    if isinstance(spec, Brendel | Carlini):
        return "foolbox"
    return next((name for name, kind in LIBRARIES.items() if isinstance(spec, kind)), None)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently drop an attack, and reads 1e-3."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"{key!r} appears twice")
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+0123456789."
)


def _read(path: Path) -> dict[str, AttackSpec]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise StandoffError(f"it is over the limit of {MAX_BYTES:,} bytes")
        document = yaml.load(path.read_bytes(), _Loader)
        _limit_values(document)
        return _attacks(document, path.resolve().parent)
    except RecursionError:
        raise StandoffError(f"pool {path}: it is nested too deeply") from None
    except (StandoffError, yaml.YAMLError, OSError, ValueError) as error:
        raise StandoffError(f"pool {path}: {' '.join(str(error).split())}") from None


def _limit_values(document: object) -> None:
    """Aliases let a small file stand for a huge one."""
    waiting = [document]
    for value in waiting:
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        if len(waiting) > MAX_VALUES:
            raise StandoffError(f"it expands to more than {MAX_VALUES:,} values")


def _attacks(document: object, folder: Path) -> dict[str, AttackSpec]:
    if not isinstance(document, dict):
        raise StandoffError("it needs the key 'attacks'")
    for key in document:
        if key not in ("attacks", "format"):
            raise StandoffError(f"unknown key {key!r}; the attacks go under 'attacks'")
    if str(document.get("format", _FORMAT)) != str(_FORMAT):
        raise StandoffError(f"this version reads format {_FORMAT}, not {document['format']!r}")
    entries = document.get("attacks")
    if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
        entries = dict.fromkeys(entries)
    if not isinstance(entries, dict) or not entries:
        raise StandoffError("'attacks' needs entries such as 'pgd: {steps: 100}', without dashes")
    attacks = {}
    for name, entry in entries.items():
        try:
            attacks[str(name)] = _attack(str(name), {} if entry is None else entry, folder)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            raise StandoffError(f"attack {name!r}: {key}: {cause}") from None
        except StandoffError as error:
            raise StandoffError(f"attack {name!r}: {error}") from None
    return attacks


def _attack(name: str, entry: object, folder: Path) -> AttackSpec:
    if name in _RESERVED:
        raise StandoffError("that name is taken by a column of the results")
    if not isinstance(entry, dict):
        raise StandoffError("it needs parameters such as '{steps: 100}'")
    parameters = dict(entry)
    method = str(parameters.pop("method", name))
    if ":" in method:
        found = {"name": method, "source": _locate(method.partition(":")[0], folder)}
        if taken := found.keys() & parameters.keys():
            raise StandoffError(f"{taken.pop()}: unknown key")
        return Custom.model_validate(parameters | found)
    library, _, attack = method.partition(".")
    library = library.lower()
    if library in LIBRARIES and attack:
        if importlib.util.find_spec(library) is None:
            raise StandoffError(f"it needs {library}: pip install 'standoff[{library}]'")
        if "name" in parameters:
            raise StandoffError("name: unknown key")
        return LIBRARIES[library].model_validate(parameters | {"name": attack})
    kind = METHODS.get(_ALIASES.get(method.lower(), method.lower()))
    if kind is None:
        choices = ", ".join([*METHODS, "foolbox.NAME", "advertorch.NAME", "module:callable"])
        raise StandoffError(f"unknown method {method!r}; 'method' is one of {choices}")
    return kind.model_validate(parameters)


def _locate(module: str, folder: Path) -> Path:
    """A module's file, beside the pool, in the working folder or installed. Imports nothing."""
    if module.endswith(".py"):
        for path in (folder / module, Path.cwd() / module):
            if path.is_file():
                return path
        raise StandoffError(f"no file {module!r} beside the pool or in this folder")
    top, *inner = module.split(".")
    found = None
    if top.isidentifier():
        PathFinder.invalidate_caches()
        found = PathFinder.find_spec(top, [str(folder), str(Path.cwd())])
        found = found or importlib.util.find_spec(top)
    for part in inner:
        found = found and PathFinder.find_spec(part, list(found.submodule_search_locations or []))
    if found is None or found.origin is None or not found.has_location:
        raise StandoffError(f"no module {module!r} beside the pool, in this folder or installed")
    return Path(found.origin)
