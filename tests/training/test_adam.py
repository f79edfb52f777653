import copy

import torch

from standoff.training.adam import Adam


def test_it_takes_the_steps_of_torchs_adam_and_leaves_an_unused_parameter_alone():
    torch.manual_seed(0)
    ours = torch.nn.ModuleList([torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)])
    theirs, x = copy.deepcopy(ours), torch.rand(8, 4)
    adam = Adam(list(ours.parameters()), 0.1)
    reference = torch.optim.Adam(theirs.parameters(), 0.1, fused=True)
    for step in range(6):
        adam.forget_gradients()
        reference.zero_grad()
        for layers, optimiser in ((ours, adam), (theirs, reference)):
            layers[step % 3 == 2](x).square().sum().backward()
            optimiser.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
    assert [int(state["step"]) for state in adam.state.values()] == [4, 4, 2, 2]
