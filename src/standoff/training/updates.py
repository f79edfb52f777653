"""One update of the weights: run as written, or replayed from a CUDA graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from standoff.models.architectures import Network
from standoff.training.adam import Adam
from standoff.training.objective import Objective


def reseed(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Updates:
    """Adam on an objective."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.device = objective, objective.x.device
        rate: Tensor | float = objective.settings.learning_rate
        if self.device.type == "cuda":
            rate = torch.tensor(rate, device=self.device)  # a graph would freeze a number
        self.optimiser = Adam(objective.parameters, rate)

    def set_rate(self, rate: float) -> None:
        former = self.optimiser.rate
        self.optimiser.rate = former.fill_(rate) if isinstance(former, Tensor) else rate

    def apply(self, rows: Tensor, epsilon: float, seed: int) -> Tensor:
        """Learn from these rows of the training set. Returns their loss."""
        reseed(self.device, seed)
        return self._update(rows, epsilon)

    def _update(self, rows: Tensor, epsilon: float) -> Tensor:
        self.optimiser.forget_gradients()
        loss = self.objective.loss(rows, epsilon)
        loss.backward(inputs=self.objective.parameters)
        self.optimiser.step()
        return loss.detach()


class _Recording(NamedTuple):
    """A graph, with the tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    rows: Tensor
    loss: Tensor


class _ReplayedUpdates(Updates):
    """The same updates, bit for bit, at one launch each instead of hundreds."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._epsilon: float | None = None
        self._recordings: dict[int, _Recording] = {}  # by size of batch

    def apply(self, rows: Tensor, epsilon: float, seed: int) -> Tensor:
        if epsilon != self._epsilon:
            self._epsilon, self._recordings = epsilon, {}
        if len(rows) not in self._recordings:
            loss = super().apply(rows, epsilon, seed)  # also sets up what a capture may not
            self._recordings[len(rows)] = self._record(rows.clone(), epsilon)
            return loss
        recording = self._recordings[len(rows)]
        recording.rows.copy_(rows)
        reseed(self.device, seed)
        recording.graph.replay()
        return recording.loss

    def _record(self, rows: Tensor, epsilon: float) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            loss = self._update(rows, epsilon)
        return _Recording(graph, rows, loss)


def updates_for(objective: Objective) -> Updates:
    # A user's model may branch or draw numbers in Python, which a replay would skip.
    replayable = objective.x.is_cuda and type(objective.model) is Network
    return (_ReplayedUpdates if replayable else Updates)(objective)
