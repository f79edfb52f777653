"""Adam with torch's fused kernel, but without `torch.optim.Optimizer`.

That class takes seconds to import a compiler, and then a sixth of each step of a small network.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Sequence[nn.Parameter], rate: Tensor | float) -> None:
        self.parameters, self.rate = parameters, rate
        self.state: dict[int, dict[str, Tensor]] = {}  # by parameter, under torch's names

    def restore(self, state: dict[int, dict[str, Tensor]]) -> None:
        for number, values in state.items():
            for name, own in self._state_of(number).items():
                own.copy_(values[name])

    def forget_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {n: p.grad for n, p in enumerate(self.parameters) if p.grad is not None}
        states = [self._state_of(number) for number in gradients]
        adam(
            [self.parameters[number] for number in gradients],
            list(gradients.values()),
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def _state_of(self, number: int) -> dict[str, Tensor]:
        if number not in self.state:
            parameter = self.parameters[number]
            self.state[number] = {
                "step": parameter.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return self.state[number]
