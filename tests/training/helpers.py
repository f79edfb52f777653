import torch
from torch import nn
from torch.nn import functional

from standoff.training.settings import TrainingSettings


def blobs(count=96, shape=(6,), seed=0):
    """Three classes, each round a point of its own in the unit box."""
    generator = torch.Generator().manual_seed(seed)
    centres = 0.2 + 0.6 * torch.rand(3, *shape, generator=generator)
    y = torch.arange(count) % 3
    return (centres[y] + 0.05 * torch.randn(count, *shape, generator=generator)).clamp(0, 1), y


def quick(**overrides):
    values = {"epochs": 2, "batch_size": 32, "learning_rate": 0.02, "pgd_steps": 2}
    return TrainingSettings(**values | overrides)


def dense():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 3, 3),
        nn.ReLU(),
        nn.Conv2d(3, 2, 2, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(12, 3),
    )


class Residual(nn.Module):
    """As users write them: batch norm, dropout, a branch, a shared ReLU and a functional one."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 3, 3), nn.Conv2d(3, 3, 3, padding=1)
        self.norm, self.relu = nn.BatchNorm2d(3), nn.ReLU(inplace=True)
        self.dropout, self.hidden, self.last = nn.Dropout(0.2), nn.Linear(18, 8), nn.Linear(8, 3)

    def forward(self, x):
        x = self.relu(self.norm(self.first((0.5 - x) / 0.25)))
        x = functional.avg_pool2d(self.relu(x - self.second(x)), 2)
        return self.last(functional.relu(self.hidden(self.dropout(x.view(x.size(0), -1)))))


IMAGE = (2, 6, 8)


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)
