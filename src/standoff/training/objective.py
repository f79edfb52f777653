"""The loss of one batch under each of the three trainings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from standoff.attacks.pgd import perturb
from standoff.training.augmentation import augment
from standoff.training.pruning import weight_uses, weights_of
from standoff.training.settings import Method, TrainingSettings
from standoff.training.stability import box_around, stability_loss

# Enough to cross the ball from a random start, with a little to spare.
_PATH_IN_RADII = 2.5
_SMALL_MODEL = 20_000  # parameters
_LARGE_BATCH = 200_000  # numbers


class Objective:
    """A model with its training set, on one device. The model is left in eval mode."""

    def __init__(
        self,
        model: nn.Module,
        x: Tensor,
        y: Tensor,
        bounds: tuple[Tensor, Tensor],
        method: Method,
        settings: TrainingSettings,
    ) -> None:
        self.model, self.x, self.y = model.eval(), x, y
        self.low, self.high = bounds
        self.method, self.settings = method, settings
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self._uses = weight_uses(model, x[:2].clone())
        self._small = sum(map(torch.numel, self.parameters)) < _SMALL_MODEL
        self._large_batches = settings.batch_size * x[0].numel() >= _LARGE_BATCH

    @contextmanager
    def kernels(self, *, input_gradients: bool = False) -> Iterator[None]:
        """Choose the quickest CPU kernel for a small model's convolutions.

        oneDNN beats torch's plain one only on large batches, and never at the input's gradient.
        """
        if not self._small:
            yield
            return
        onednn = self._large_batches and not input_gradients
        backends = torch.backends
        with backends.mkldnn.flags(onednn, allow_tf32=None), backends.nnpack.flags(enabled=False):
            yield

    def epsilon(self, epoch: int) -> float:
        if self.method == "standard":
            return 0.0
        return self.settings.epsilon * min(1, (epoch + 1) / (self.settings.ramp_epochs + 1))

    def attacked(self, x: Tensor, y: Tensor, epsilon: float) -> Tensor:
        if epsilon == 0:
            return x
        steps = self.settings.pgd_steps

        def cross_entropy(points: Tensor) -> Tensor:
            with self.kernels():
                return functional.cross_entropy(self.model(points), y, reduction="sum")

        with self.kernels(input_gradients=True):
            return perturb(
                self.model,
                x,
                y,
                epsilon=epsilon,
                steps=steps,
                step_size=self.settings.pgd_step_size or _PATH_IN_RADII * epsilon / steps,
                norm=self.settings.norm,
                low=self.low,
                high=self.high,
                loss=cross_entropy,
            )

    def loss(self, rows: Tensor, epsilon: float) -> Tensor:
        """The loss on these rows of the training set."""
        model, settings = self.model, self.settings
        x = augment(self.x.index_select(0, rows), self.low, self.high, settings)
        y = self.y.index_select(0, rows)
        attacked = self.attacked(x, y, epsilon)
        # Only this pass draws dropout and moves the statistics of batch norm.
        loss = functional.cross_entropy(model.train()(attacked), y)
        model.eval()
        if self.method == "relu":
            for weight, uses in zip(weights_of(model), self._uses, strict=True):
                loss = loss + settings.l1 * uses * weight.abs().sum()
            box = box_around(x, epsilon, self.low, self.high)
            improved = settings.intervals == "improved"
            loss = loss + settings.stability * stability_loss(model, box, improved=improved)
        return loss
