"""ONNX's convolutions and pools in torch, with every way of padding them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from standoff.errors import StandoffError

Ints = list[int] | tuple[int, ...]


def _margins(
    x: Tensor, extents: Ints, strides: Ints, pads: Ints, auto_pad: str
) -> tuple[list[int], list[int]]:
    """The padding before and after each spatial axis."""
    rank = len(extents)
    if not auto_pad.startswith("SAME"):
        return (list(pads[:rank]), list(pads[rank:])) if pads else ([0] * rank, [0] * rank)
    totals = [
        max((-(-size // stride) - 1) * stride + extent - size, 0)
        for size, extent, stride in zip(x.shape[2:], extents, strides, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def pad_last_axes(
    x: Tensor, before: Ints, after: Ints, value: float | None = None, mode: str = "constant"
) -> Tensor:
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return functional.pad(x, amounts, mode, value) if any(amounts) else x


def _extents(kernel: Ints, dilations: Ints) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    before, after = _margins(x, _extents(weight.shape[2:], dilations), strides, pads, auto_pad)
    if before != after:
        x, before = pad_last_axes(x, before, after), [0] * rank
    convolve = (torch.conv1d, torch.conv2d, torch.conv3d)[rank - 1]
    return convolve(x, weight, bias, strides, before, dilations, group)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (0,),
    pads: Ints = (),
    strides: Ints = (1,),
) -> Tensor:
    rank = x.ndim - 2
    convolve = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)[rank - 1]
    whole = convolve(x, weight, bias, strides, 0, output_padding, group, dilations)
    return pad_last_axes(whole, [-pad for pad in pads[:rank]], [-pad for pad in pads[rank:]])


def _overhang(x: Tensor, extents: Ints, strides: Ints, before: Ints, after: Ints) -> list[int]:
    """How far `ceil_mode` lets the last window reach past the padding."""
    overhang = []
    for size, extent, stride, lead, tail in zip(
        x.shape[2:], extents, strides, before, after, strict=True
    ):
        last_start = math.ceil((lead + size + tail - extent) / stride) * stride
        fits = last_start < lead + size
        overhang.append(last_start + extent - (lead + size + tail) if fits else 0)
    return overhang


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    extents = _extents(kernel_shape, dilations)
    before, after = _margins(x, extents, strides, pads, auto_pad)
    if ceil_mode:
        overhang = _overhang(x, extents, strides, before, after)
        after = [tail + extra for tail, extra in zip(after, overhang, strict=True)]
    pool = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)[rank - 1]
    pooled: Tensor = pool(
        pad_last_axes(x, before, after, -math.inf), kernel_shape, strides, 0, dilations
    )
    return pooled


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    if any(gap != 1 for gap in dilations):
        raise StandoffError("the ONNX attribute dilations of AveragePool is not supported")
    rank = len(kernel_shape)
    strides, none = strides or [1] * rank, [0] * rank
    before, after = _margins(x, kernel_shape, strides, pads, auto_pad)
    overhang = _overhang(x, kernel_shape, strides, before, after) if ceil_mode else none

    def pool(values: Tensor, padding: float) -> Tensor:
        padded = pad_last_axes(pad_last_axes(values, before, after, padding), none, overhang)
        average = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[rank - 1]
        return average(padded, kernel_shape, strides)

    if not any(overhang) and (count_include_pad or not any(before + after)):
        return pool(x, 0)
    return pool(x, 0) / pool(x.new_ones(1, 1, *x.shape[2:]), count_include_pad)
