import pytest
import torch

from standoff.errors import StandoffError
from standoff.training.augmentation import augment
from standoff.training.settings import TrainingSettings


def augmented(x, low=0.0, **settings):
    torch.manual_seed(0)
    ends = torch.full(x.shape[1:], low), torch.ones(x.shape[1:])
    return augment(x, *ends, TrainingSettings(**settings))


@pytest.mark.parametrize(("shape", "width"), [((3, 5, 8), 3), ((5, 8, 3), 2), ((5, 8), 2)])
def test_a_flip_mirrors_the_width_in_every_layout(shape, width):
    x = torch.rand(4, *shape)
    assert torch.equal(augmented(x, flip=1), x.flip(width))


def test_translation_reaches_its_share_of_each_side_and_fills_with_the_low_end():
    x = torch.zeros(500, 1, 20, 30)
    x[:, 0, 10, 15] = 1
    moved = augmented(x, low=-1.0, translation=0.1)
    _, _, rows, columns = (moved == 1).nonzero().T
    assert set(rows.tolist()) == set(range(8, 13))
    assert set(columns.tolist()) == set(range(12, 19))
    assert set(moved.unique().tolist()) == {-1, 0, 1}


def test_rotation_keeps_distances_in_an_oblong_image():
    x = torch.zeros(500, 1, 41, 81)
    x[:, 0, 20, 70] = 1
    _, _, rows, columns = augmented(x, rotation=15).nonzero().T
    offsets = torch.complex(columns - 40.0, rows - 20.0)
    assert (offsets.abs() - 30).abs().max() < 0.75
    assert offsets.angle().rad2deg().abs().max() == pytest.approx(15, abs=1.5)


def test_a_table_cannot_be_flipped():
    with pytest.raises(StandoffError, match="need images"):
        augmented(torch.rand(4, 6), flip=0.5)
