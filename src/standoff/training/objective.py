"""The loss of one batch under each of the three trainings."""

from torch import Tensor, nn
from torch.nn import functional

from standoff.attacks.pgd import perturb
from standoff.training.augmentation import augment
from standoff.training.pruning import weight_uses, weights_of
from standoff.training.settings import Method, TrainingSettings
from standoff.training.stability import box_around, stability_loss

# Enough to cross the ball from a random start, with a little to spare.
_PATH_IN_RADII = 2.5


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

    def epsilon(self, epoch: int) -> float:
        if self.method == "standard":
            return 0.0
        return self.settings.epsilon * min(1, (epoch + 1) / (self.settings.ramp_epochs + 1))

    def attacked(self, x: Tensor, y: Tensor, epsilon: float) -> Tensor:
        if epsilon == 0:
            return x
        steps = self.settings.pgd_steps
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
        )

    def loss(self, rows: Tensor, epsilon: float) -> Tensor:
        """The loss on these rows of the training set."""
        model, settings = self.model, self.settings
        x, y = augment(self.x[rows], self.low, self.high, settings), self.y[rows]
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
