"""The attack of the `fast` pool: annealed descents, class by class, until restarts agree.

A short descent towards each likely class estimates its distance. Hot restarts then go to the
classes that look nearest. Where they disagree, cooler rounds recombine them. One slow descent with
true gradients settles the best of all. Large inputs go without the restarts.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.descent import Descent, Tries, descend
from standoff.attacks.masking import unmask
from standoff.attacks.smoothing import SidedSmoothing, Smoothing
from standoff.attacks.specs import Annealed

_WAVE = 9  # classes surveyed together
_SURVEY = Descent(steps=10, heat=3.5)
# Smooth units saturate, so a first guess at the radius is far out, and long steps overshoot.
_SMOOTH_SURVEY = Descent(steps=35, heat=0, stride=0.4)
_ROUND_CALLS = 160
_SCATTER = 0.9  # the share of a restart's first point that is noise
_FINISH = Descent(steps=70, heat=0, stride=0.2, hold=0, momentum=0.7, gentle=True)
_SHORT_FINISH = 30  # steps, for an input whose restarts agree
# From this many features on, as in a photo, descending further gains more than starting again.
_MANY_FEATURES = 30_000
_FINALISTS = 2
_STRETCHES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)
# For the checks before and after the attack, and the stretches.
_RESERVED_CALLS = 28


@dataclass(frozen=True)
class _Round:
    tries: int
    steps: int
    heat: float
    stride: float
    # A class gets one try fewer for each such share that it is farther than the nearest.
    price: float
    # Whether a try starts afresh, or halfway between a last point and its class's best.
    restarts: bool = False
    # A class that was only surveyed counts as nearer by this share, which a try may well gain.
    allowance: float = 0.0

    def scaled(self, share: float) -> "_Round":
        """Fewer calls mean fewer tries, and more calls mean longer ones."""
        calls = int(share * self.calls)
        tries = min(max(calls // self.steps, 1), self.tries)
        return replace(self, tries=tries, steps=(calls - 1) // tries)

    @property
    def calls(self) -> int:
        return self.tries * self.steps + 1


# What is missed is mostly another local optimum, so the first rounds are wide and short.
_ROUNDS = (
    _Round(9, 21, 12, 1.1, 0.07, restarts=True),
    _Round(8, 22, 6, 1.1, 0.03, restarts=True, allowance=0.1),
    _Round(6, 27, 3, 0.8, 0.015),
    _Round(5, 26, 2, 0.6, 0.01),
    _Round(3, 37, 1.2, 0.4, 0.005),
)


def run(batch: Batch, spec: Annealed) -> None:
    _anneal(batch, spec)
    if spec.fallback:
        unmask(batch, partial(_anneal, spec=spec), spec.fallback * spec.calls)


def _anneal(batch: Batch, spec: Annealed) -> None:
    limit = spec.calls - _RESERVED_CALLS
    start = batch.calls
    best = _survey(batch, spec, limit)
    # Inputs whose surveys differed in length have different budgets left.
    left = limit - (batch.calls - start)
    refine = _converge if batch.x.shape[1] >= _MANY_FEATURES and spec.tolerance else _refine
    for calls in left.unique().tolist():
        own = left == calls
        refine(batch.take(own), spec, Tries(*(part[own] for part in best)), calls)


def _smoothing(batch: Batch, turn: int) -> Smoothing:
    # Large inputs have deep networks, through whose layers the bias of sided ramps compounds.
    kind = Smoothing if batch.x.shape[1] >= _MANY_FEATURES else SidedSmoothing
    smoothing = kind(batch.seeds, first_draw=turn << 20)
    with smoothing.at(0):
        batch.evaluate(batch.x)
    return smoothing


def _survey(batch: Batch, spec: Annealed, calls: int) -> Tries:
    """The nearest classes. Less likely ones are tried while they could be nearer still."""
    descent = replace(_SURVEY, heat=spec.smoothing * _SURVEY.heat)
    smoothing = _smoothing(batch, -1)
    if not smoothing.finds_rectifiers and batch.x.shape[1] < _MANY_FEATURES:
        steps = min(max(calls // (3 * _WAVE), _SURVEY.steps), _SMOOTH_SURVEY.steps)
        descent = replace(_SMOOTH_SURVEY, steps=steps)
    waves = batch.rivals(calls // (2 * descent.steps)).split(_WAVE, 1)
    shape = waves[0].shape
    best = Tries(
        waves[0].clone(),
        batch.x.new_zeros(*shape, batch.x.shape[1]),
        batch.x.new_full(shape, torch.inf),
    )
    behind = batch.logits.amax(1, keepdim=True) - batch.logits
    rate = torch.zeros_like(batch.clearance)  # the most that any class's lead gained with distance
    for number, rivals in enumerate(waves):
        gaps = behind.gather(1, rivals)
        going = ~(gaps[:, 0] >= 1.2 * rate * best.radii[:, 0]) if number else rate == 0
        if not going.any():
            break
        part, rivals = batch.take(going), rivals[going]
        deltas = part.x.new_zeros(*rivals.shape, part.x.shape[1])
        start = Tries(rivals, deltas, deltas[..., 0].clone())
        smoothing = _smoothing(part, -1 - number) if number else smoothing
        found = descend(part, smoothing, descent, start)
        rate[going] = torch.fmax(rate[going], (gaps[going] / found.radii).amax(1))
        both = Tries(
            *(torch.cat([old[going], new], 1) for old, new in zip(best, found, strict=True))
        )
        nearest = both.picked(both.radii.argsort(dim=1, stable=True)[:, : shape[1]])
        for old, new in zip(best, nearest, strict=True):
            old[going] = new
    return best


def _refine(batch: Batch, spec: Annealed, best: Tries, calls: int) -> None:
    rounds = _schedule(calls - min(calls // 2, _FINISH.steps))
    last, untried = None, torch.ones_like(best.radii)
    for number, plan in enumerate(rounds):
        picks = _most_promising(best.radii, plan, untried)
        start = best.picked(picks)
        if plan.restarts or last is None:
            noise = batch.noise(number * _WAVE, plan.tries)
            start.deltas.lerp_(start.radii[..., None] * noise, _SCATTER)
        else:
            places = torch.arange(plan.tries, device=picks.device) % last.radii.shape[1]
            mates = last.picked(last.radii.argsort(dim=1, stable=True)[:, places])
            same = (start.rivals == mates.rivals)[..., None]
            start.deltas.lerp_(mates.deltas, same.to(start.deltas.dtype) / 2)
        descent = Descent(plan.steps, spec.smoothing * plan.heat, plan.stride, momentum=0.3)
        last = descend(batch, _smoothing(batch, number), descent, start)
        before, best = best, _improved(best, picks, last)
        untried.scatter_(1, picks, 0)
        if plan.restarts and plan.allowance and plan.tries > 2 and spec.tolerance:
            agreed = _agreed(batch, before.radii, best.radii, picks, last.radii, spec.tolerance)
            if agreed.any():
                _finish(batch.take(agreed), Tries(*(part[agreed] for part in best)), _SHORT_FINISH)
                if agreed.all():
                    return
                batch, untried = batch.take(~agreed), untried[~agreed]
                best, last = (Tries(*(part[~agreed] for part in each)) for each in (best, last))
    _finish(batch, best, calls - sum(plan.calls for plan in rounds))


def _converge(batch: Batch, spec: Annealed, best: Tries, calls: int) -> None:
    """A warm descent for two classes, then true gradients for the nearer until they gain little."""
    best = best.picked(best.radii.argsort(dim=1, stable=True)[:, :_FINALISTS])
    steps = min(calls // 2 // best.radii.shape[1], _SHORT_FINISH)
    warm = Descent(steps, spec.smoothing * _SURVEY.heat, stride=0.7, momentum=0.4)
    best = descend(batch, _smoothing(batch, 0), warm, best)
    calls -= steps * best.radii.shape[1] + 1
    best = best.picked(best.radii.argmin(1, keepdim=True))
    while len(batch):
        steps = min(calls, _SHORT_FINISH)
        calls -= steps
        found = descend(batch, Smoothing(batch.seeds), replace(_FINISH, steps=steps), best)
        steady = (found.radii[:, 0] / best.radii[:, 0] - 1).abs() <= 10 * spec.tolerance
        done = (steady & batch.best.isfinite()) | (calls < _SHORT_FINISH)
        if done.any():
            _stretch(batch.take(done), found.deltas[done])
        batch, best = batch.take(~done), Tries(*(part[~done] for part in found))


def _schedule(calls: int) -> list[_Round]:
    """A small budget gets a few of the rounds, and a large one gets each several times."""
    count = max(round(calls / _ROUND_CALLS), 1)
    if count < len(_ROUNDS):
        rounds = [_ROUNDS[at] for at in sorted((1, 3, 0, 2)[:count])]
    else:
        rounds = [_ROUNDS[number * len(_ROUNDS) // count] for number in range(count)]
        # The two kinds of restart take turns, since an input can end only after the second.
        rounds = [_ROUNDS[at % 2] if plan.restarts else plan for at, plan in enumerate(rounds)]
    share = calls / sum(plan.calls for plan in rounds)
    return [plan.scaled(share) for plan in rounds]


def _most_promising(radii: Tensor, plan: _Round, untried: Tensor) -> Tensor:
    """For each input, a class for each try; a clear favourite comes several times."""
    repeats = torch.arange(plan.tries, device=radii.device, dtype=radii.dtype)
    prices = radii[..., None] * (1 + plan.price * repeats)
    prices[..., 0] *= 1 - plan.allowance * untried
    return prices.flatten(1).argsort(dim=1, stable=True)[:, : plan.tries] // plan.tries


def _improved(best: Tries, picks: Tensor, found: Tries) -> Tries:
    """Each class keeps its best try."""
    own = picks[:, None] == torch.arange(best.radii.shape[1], device=picks.device)[:, None]
    least, nearest = torch.where(own, found.radii[:, None], torch.inf).min(2)
    deltas = torch.where((least < best.radii)[..., None], found.picked(nearest).deltas, best.deltas)
    return Tries(best.rivals, deltas, torch.minimum(least, best.radii))


def _agreed(
    batch: Batch, before: Tensor, after: Tensor, picks: Tensor, reached: Tensor, tolerance: float
) -> Tensor:
    """Whether every restart ended where its class's best did, which is about where it was."""
    resolution = torch.finfo(after.dtype).eps * batch.diameter
    own = after.gather(1, picks)
    alike = reached <= own * (1 + tolerance) + resolution
    steady = before.gather(1, picks) <= own * (1 + 10 * tolerance) + resolution
    return (alike & steady).all(1) & batch.best.isfinite()


def _finish(batch: Batch, best: Tries, steps: int) -> None:
    start = best.picked(best.radii.argmin(1, keepdim=True))
    found = descend(batch, Smoothing(batch.seeds), replace(_FINISH, steps=steps), start)
    _stretch(batch, torch.where((found.radii < start.radii)[..., None], found.deltas, start.deltas))


def _stretch(batch: Batch, deltas: Tensor) -> None:
    """A descent's last step may have stopped just short of the boundary."""
    stretched = torch.cat([deltas * (1 + stretch) for stretch in _STRETCHES], 1)
    batch.evaluate(batch.clip(batch.x[:, None] + stretched))
