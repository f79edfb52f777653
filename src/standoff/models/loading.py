"""Reading models: ONNX, the workflow's own files, a user's factory, and the paper's weights."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from standoff.data.limits import check_archive
from standoff.errors import StandoffError
from standoff.models.architectures import build
from standoff.models.importing import import_source
from standoff.models.inspection import check_finite
from standoff.models.layers import MaskedReLU
from standoff.models.masking import MaskedNetwork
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
                model = _load_state(model, _read_state(Path(weights).expanduser()), weights)
        elif weights is not None:
            raise StandoffError(f"{spec} holds its own weights; only module:factory takes others")
        else:
            model = _load_file(path)
    check_finite(model)
    return model.float().eval().requires_grad_(False)


def call_factory(spec: str) -> nn.Module:
    """Call `package.module:name` or `file.py:name`."""
    source, _, name = spec.rpartition(":")
    try:
        module = import_source(source)
        factory = getattr(module, name)
        model = factory if isinstance(factory, nn.Module) else factory()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise StandoffError(f"cannot build {spec}: {type(error).__name__}: {cause}") from error
    if not isinstance(model, nn.Module):
        raise StandoffError(f"{spec} returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def _load_file(path: Path) -> nn.Module:
    _check_file(path)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        from standoff.models.onnx_reading import load_onnx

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
            "convert it with torch.save(torch.load(old, weights_only=False).state_dict(), new)"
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
        if "masks.0.always_zero" in state and not isinstance(model, MaskedNetwork):
            count = sum(key.startswith("masks.") for key in state) // 2
            model = MaskedNetwork(model, [_mask(state, f"masks.{k}") for k in range(count)])
        for key in [key for key in state if key.endswith(".always_zero")]:
            layer = key.removesuffix(".always_zero")
            if isinstance(model.get_submodule(layer), nn.ReLU):
                model.set_submodule(layer, _mask(state, layer))
        model.load_state_dict(state)
    except (RuntimeError, AttributeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        raise StandoffError(f"the weights in {path} do not fit the model: {cause}") from None
    return model


def _mask(state: State, layer: str) -> MaskedReLU:
    return MaskedReLU(state[f"{layer}.always_zero"], state[f"{layer}.always_linear"])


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
