"""The settings of torch under which a model is attacked."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import nn

from standoff.models.inspection import evaluating

# Up to this many weights in a convolution, torch's plain CPU kernel beats oneDNN 1.3 to 6 times.
_SMALL_KERNEL = 2000


@contextmanager
def differentiating(model: nn.Module) -> Iterator[None]:
    """Eval mode, gradients and full float32, whatever the caller had set. All are restored."""
    with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad(), evaluating(model):

        def switch_off(backend: object, flag: str) -> None:
            if getattr(backend, flag):
                stack.callback(setattr, backend, flag, True)
                setattr(backend, flag, False)

        switch_off(torch.backends.cudnn, "allow_tf32")
        switch_off(torch.backends.cuda.matmul, "allow_tf32")
        tensors = chain(model.parameters(), model.buffers())
        if all(tensor.numel() <= _SMALL_KERNEL for tensor in tensors if tensor.ndim > 2):
            switch_off(torch.backends.mkldnn, "enabled")
            stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        yield
