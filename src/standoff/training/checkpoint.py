"""The state of a training run, in one safetensors file that is replaced atomically."""

import json
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from standoff.data.atomic import write_atomically
from standoff.errors import StandoffWarning
from standoff.training.adam import Adam

FORMAT = "standoff-checkpoint-1"


@dataclass
class Position:
    """How far a run has come. Random numbers derive from it, so none of their state is kept."""

    batches: int = 0
    losses: list[float] = field(default_factory=list)  # the mean of each finished epoch
    epoch_loss: float = 0.0  # the sum so far in the current one
    seconds: float = 0.0


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: str  # of everything that decides the weights
    former_identity: str  # as release 1 wrote it
    model: nn.Module
    optimiser: Adam

    def write(self, position: Position) -> None:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for number, state in self.optimiser.state.items():
            tensors |= {f"{number}/{name}": value for name, value in state.items()}
        # Copies, since the format refuses tied weights.
        copies = {name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()}
        metadata = {
            "format": FORMAT,
            "identity": self.identity,
            "position": json.dumps(asdict(position)),
        }
        write_atomically(self.path, save(copies, metadata))

    def restore(self) -> Position:
        """Load the model and the optimiser, if the file is there and belongs to this run."""
        if not self.path.exists():
            return Position()
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                ours = metadata.get("identity") in (self.identity, self.former_identity)
                if metadata.get("format") != FORMAT or not ours:
                    return self._start_afresh("is of other settings, data or initial weights")
                for key, value in file.get_tensors().items():
                    group, name = key.split("/", 1)
                    groups.setdefault(group, {})[name] = value.clone()
        except SafetensorError:
            return self._start_afresh("is damaged")
        self.model.load_state_dict(groups.pop("model"))
        self.optimiser.restore({int(number): values for number, values in groups.items()})
        return Position(**json.loads(metadata["position"]))

    def _start_afresh(self, reason: str) -> Position:
        message = f"the checkpoint {self.path} {reason}: training starts afresh"
        warnings.warn(message, StandoffWarning, stacklevel=2)
        return Position()
