"""Reading models: ONNX, the workflow's own files, a user's factory, and the paper's weights."""

import importlib
import importlib.util
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from standoff.data.limits import check_archive
from standoff.errors import StandoffError
from standoff.models.architectures import build
from standoff.models.inspection import check_finite
from standoff.models.layers import MaskedReLU
from standoff.models.saving import read_header

MAX_FILE_BYTES = 2**31

State = dict[str, Tensor]


def load_model(spec: str | Path, weights: str | Path | None = None) -> nn.Module:
    """Load an ONNX file, a trained model, or `module:factory` with its `weights`, in eval mode."""
    path = Path(spec).expanduser()
    # Building draws initial weights, which must not move the caller's random stream.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if ":" in path.name and not path.exists():
            model = call_factory(str(spec))
            if weights is not None:
                _load_state(model, _read_state(Path(weights).expanduser()), weights)
        elif weights is not None:
            raise StandoffError(f"{spec} holds its own weights; only module:factory takes others")
        else:
            model = _load_file(path)
    check_finite(model)
    return model.float().eval().requires_grad_(False)


def call_factory(spec: str) -> nn.Module:
    """Call `package.module:name` or `file.py:name`. Modules in the current folder are found."""
    source, _, name = spec.rpartition(":")
    folder = Path(source).expanduser().parent if source.endswith(".py") else Path()
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    try:
        module = (
            _import_file(Path(source).expanduser())
            if source.endswith(".py")
            else importlib.import_module(source)
        )
        factory = getattr(module, name)
        model = factory if isinstance(factory, nn.Module) else factory()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise StandoffError(f"cannot build {spec}: {type(error).__name__}: {cause}") from error
    if not isinstance(model, nn.Module):
        raise StandoffError(f"{spec} returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def _import_file(path: Path) -> Any:
    found = importlib.util.spec_from_file_location(path.stem, path)
    assert found is not None and found.loader is not None  # noqa: PT018
    module = importlib.util.module_from_spec(found)
    # Classes are pickled, and their source is found, by the name of their module.
    known = sys.modules.get(path.stem)
    if known is not None and getattr(known, "__file__", None) != found.origin:
        module.__name__ = f"{path.stem}_{len(sys.modules)}"
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), found.origin or path, "exec"), vars(module))
    return module


def _load_file(path: Path) -> nn.Module:
    _check_file(path)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        from standoff.models.onnx_module import load_onnx

        return load_onnx(path)
    if suffix == ".safetensors":
        header = read_header(path)
        model = (
            call_factory(header["factory"])
            if header["factory"]
            else build("", **header["blueprint"])
        )
        if header["input_shape"]:
            vars(model)["input_shape"] = tuple(header["input_shape"])
        return _load_state(model, _read_state(path), path)
    if suffix in (".pth", ".pt"):
        return _load_paper_weights(path)
    raise StandoffError(
        f"{path}: a model is an .onnx or .safetensors file, or module:factory; export it to ONNX"
    )


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise StandoffError(f"there is no model file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise StandoffError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


def _read_state(path: Path) -> State:
    _check_file(path)
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        check_archive(path, MAX_FILE_BYTES)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise StandoffError(
            f"{path} is a pickle of more than weights, which could run code; where you trust it, "
            "convert it with torch.save(torch.load(path, weights_only=False).state_dict(), new_path)"
        ) from None
    except (safetensors.SafetensorError, RuntimeError, EOFError, OSError, LookupError) as error:
        cause = str(error).partition("\n")[0] or "it ends early"
        raise StandoffError(f"cannot read weights from {path}: {cause}") from None
    if isinstance(state, Mapping):
        # Training scripts tend to save the weights beside the optimiser's state.
        nested = (state.get(key) for key in ("state_dict", "model_state_dict", "model", "net"))
        state = next((inner for inner in nested if isinstance(inner, Mapping)), state)
    if not (
        isinstance(state, Mapping) and all(isinstance(item, Tensor) for item in state.values())
    ):
        raise StandoffError(f"{path} does not hold a state dict")
    return dict(state)


def _load_state(model: nn.Module, state: State, path: str | Path) -> nn.Module:
    if not state.keys() & model.state_dict().keys():
        # DataParallel and torch.compile put their own name before every key.
        state = {
            key.removeprefix("module.").removeprefix("_orig_mod."): state[key] for key in state
        }
    try:
        for key in [key for key in state if key.endswith(".always_zero")]:
            layer = key.removesuffix(".always_zero")
            if isinstance(model.get_submodule(layer), nn.ReLU):
                model.set_submodule(layer, MaskedReLU(state[key], state[f"{layer}.always_linear"]))
        model.load_state_dict(state)
    except (RuntimeError, AttributeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        raise StandoffError(f"the weights in {path} do not fit the model: {cause}") from None
    return model


def _load_paper_weights(path: Path) -> nn.Module:
    """A bare state dict of one of the six small architectures, which their shapes tell apart."""
    state = _read_state(path)
    shapes = {key: tensor.shape for key, tensor in state.items() if ".always_" not in key}
    for dataset in ("mnist", "cifar10"):
        for architecture in "abc":
            model = build(dataset, architecture)
            if shapes == {key: tensor.shape for key, tensor in model.state_dict().items()}:
                return _load_state(model, state, path)
    raise StandoffError(
        f"{path} holds weights alone: give the model as module:factory, with these weights"
    )
