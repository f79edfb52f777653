import torch
from torch import nn


def diagonal():
    """Two classes split by x₀ = x₁: the L∞ distance of an input is half their difference."""
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2, bias=False))
    model[0].weight.data, model[0].bias.data = torch.eye(2), torch.ones(2)
    model[2].weight.data = torch.eye(2)
    return model


def at_distances(*distances):
    """Inputs of `diagonal`; a negative distance is on the side of class 1."""
    return torch.tensor([[0.5 + distance, 0.5 - distance] for distance in distances])


def random_network(seed, inputs=4, hidden=12, classes=3):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, classes))
    with torch.no_grad():
        # Centred, so that every class has a share of the domain.
        model[0].bias.copy_(-model[0].weight.sum(1) / 2)
        model[2].bias -= model(torch.rand(256, inputs)).mean(0)
    return model
