"""One model, read once, and any solver's work on one input of it."""

import functools
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController
from torch import nn

from standoff import pulse
from standoff.attacks.witness import confirm
from standoff.errors import (
    Interrupted,
    SolverUnavailableError,
    StandoffError,
    UnsupportedModelError,
)
from standoff.exact.attempt import INTERRUPTED, Attempt
from standoff.exact.backends import backend_named, check_takes
from standoff.exact.certificates.destination import Destination, check_certifiable
from standoff.exact.milp import search as milp
from standoff.exact.milp.schedule import Schedule, schedule_for
from standoff.exact.native import search as native
from standoff.exact.native.balls import search as balls
from standoff.exact.problem import Bracket, Problem, Vector, Witness
from standoff.exact.ticking import ticking
from standoff.models.fitting import fit_to_data
from standoff.models.inspection import evaluating
from standoff.models.lowering import check_graph, to_graph
from standoff.question.domain import UNIT_BOX, Domain
from standoff.question.metric import LINF, Metric
from standoff.question.question import Question

_FAR = 1000  # times an input's own size

_thread_pools = functools.cache(ThreadpoolController)


def warm_up(solver: str, norm: str = "linf") -> None:
    """Do the one-off work that no input's time should hold: compiling, starting a solver."""
    milp_solver = backend_named(solver).optimizer
    (native if norm == "linf" else balls).warm_up()
    _thread_pools()
    if milp_solver:
        milp.warm_up(solver)


def narrow(
    bracket: Bracket,
    solver: str,
    schedule: Schedule | None = None,
    epsilon: float | None = None,
    *,
    attacks: bool = True,
) -> bool:
    """Hand a bracket to a back end. True only if the closed ball of `epsilon` is proved free."""
    search = native if bracket.problem.metric.norm == "linf" else balls
    with _thread_pools().limit(limits=1):
        if backend_named(solver).optimizer is None:
            return bool(search.solve(bracket, epsilon, attacks=attacks))
        search.seed(bracket)
        began = time.monotonic()
        robust = milp.solve(bracket, solver, schedule, epsilon)
    effort, seconds = bracket.effort, time.monotonic() - began
    effort.seconds["search"] = effort.seconds.get("search", 0.0) + seconds
    if not (bracket.status != "open" if epsilon is None else robust or bracket.upper <= epsilon):
        late = bracket.problem.seconds_left < seconds / 4
        effort.reason = "time ran out" if late else f"{solver} reached its tolerances or schedule"
    return robust


class ExactSolver:
    def __init__(
        self,
        model: nn.Module,
        input_shape: tuple[int, ...],
        *,
        domain: Domain = UNIT_BOX,
        solver: str = "native",
        schedule: Schedule | str | None = None,
        metric: Metric = LINF,
        certificates: Destination | None = None,
    ) -> None:
        """With `certificates`, each attempt leaves one under its input's index."""
        check_takes(solver, metric.norm, scaled=bool(metric.scale))
        self.metric = metric
        self.shape, self.solver = tuple(input_shape), solver
        self.schedule = schedule_for(solver, schedule)
        self.model = fit_to_data(model, self.shape)
        self.graph = to_graph(self.model, self.shape, domain=domain)
        self._refusal: UnsupportedModelError | None = None
        self.low, self.high = (end.ravel().astype(np.float64) for end in domain.bounds(self.shape))
        self.destination, self.certifier = certificates, None
        if certificates:
            from standoff.exact.certificates.certifier import Certifier  # onnx is slow to import

            check_certifiable(solver)
            source = certificates.source
            self.certifier = Certifier(self.model, self.shape, self.graph, domain, source)
            self.graph = self.certifier.graph
        # torch's first backward pass is slow, and belongs to no input's time.
        confirm(self.model, domain.finite_part(self.shape)[0][None], 0)

    def warm_up(self) -> None:
        warm_up(self.solver, self.metric.norm)

    def solve(
        self,
        x: ArrayLike,
        *,
        time_limit: float,
        target: int | None = None,
        lower: float = 0.0,
        witness: ArrayLike | None = None,
        epsilon: float | None = None,
        index: int = 0,
    ) -> Attempt:
        """Bracket the distance of one input, or settle whether it is more than `epsilon`.

        `lower` and `witness` are an earlier attempt's. A solver's failure is the status `error`.
        Ctrl-C raises `Interrupted` with the attempt so far.
        """
        attempt = self._attempt(x, time_limit, target, lower, witness, epsilon, index)
        self._check_attempts(self.checked(x)[:1], [attempt], epsilon or 0)
        if attempt.effort.reason == INTERRUPTED:
            raise Interrupted(attempt)
        return attempt

    def settle(
        self,
        x: ArrayLike,
        epsilon: float,
        *,
        time_limit: float,
        lower: ArrayLike = 0.0,
        indices: Sequence[int] = (),
        target: int | None = None,
        attacks: bool = True,
    ) -> list[Attempt]:
        """`solve` at one radius for a batch, whose proofs share one comparison with the model.

        Without `attacks`, the native search only proves: for inputs that have withstood some.
        """
        points = self.checked(x)
        attempts: list[Attempt] = []
        known = np.broadcast_to(lower, len(points)).tolist()
        with suppress(KeyboardInterrupt):
            for point, proved, k in zip(points, known, indices or range(len(points)), strict=True):
                attempts.append(
                    self._attempt(point, time_limit, target, proved, None, epsilon, k, attacks)
                )
                if attempts[-1].effort.reason == INTERRUPTED:
                    break
        if attempts:
            self._check_attempts(points[: len(attempts)], attempts, epsilon)
        if len(attempts) < len(points) or any(a.effort.reason == INTERRUPTED for a in attempts):
            raise Interrupted(attempts)
        return attempts

    def _attempt(
        self,
        x: ArrayLike,
        time_limit: float,
        target: int | None,
        lower: float,
        witness: ArrayLike | None,
        epsilon: float | None,
        index: int,
        attacks: bool = True,
    ) -> Attempt:
        if not time_limit > 0:
            raise StandoffError(f"the time limit must be positive, not {time_limit}")
        if epsilon is not None and not epsilon >= 0:
            raise StandoffError(f"epsilon must be 0 or more, not {epsilon}")
        if target is not None and not 0 <= target < self.graph.classes:
            last = self.graph.classes - 1
            raise StandoffError(f"there is no class {target}: the model has classes 0 to {last}")
        self.warm_up()
        began = time.monotonic()
        point = self.checked(x)[0]
        prediction = int(self._predict(point)[0])
        problem = self._problem(point, prediction, target, began + time_limit, epsilon or 0)
        if self.certifier and self.destination and lower > 0:
            # A bound without a certificate is proved again.
            question = self.certifier.question(problem, prediction, target)
            lower = min(lower, self.certifier.proved_before(self.destination, index, question))
        bracket = Bracket(problem, min(lower, problem.farthest))  # a guard's radius may overshoot
        robust, error = False, None
        try:
            if target == prediction:  # the nearest input of its own class is the input itself
                bracket.upper, bracket.witness = 0.0, point.astype(np.float32)
            else:
                if witness is not None:
                    bracket.offer(np.asarray(witness, np.float32).ravel())
                with ticking(f"input {index}", bracket):
                    robust = narrow(bracket, self.solver, self.schedule, epsilon, attacks=attacks)
        except KeyboardInterrupt:
            bracket.effort.reason = INTERRUPTED
        except SolverUnavailableError:
            raise
        except Exception as failure:
            kind = "" if isinstance(failure, StandoffError) else f"{type(failure).__name__}: "
            error = f"{kind}{failure}"
        if bracket.unreachable and (horizon := problem.horizon) < math.inf:
            bracket.unreachable, bracket.lower = False, min(bracket.lower, horizon)
            if epsilon is None:
                bracket.effort.reason = "the domain is unbounded, and the search ends at `lower`"
        self._certify(bracket, index, prediction, target, epsilon, robust)
        found = bracket.witness
        return Attempt(
            prediction=prediction,
            lower=float(bracket.lower),
            upper=None if found is None else bracket.upper,
            witness=None if found is None else found.reshape(self.shape),
            status="error" if error else bracket.status,
            seconds=time.monotonic() - began,
            robust=bool(robust) and not bracket.contradictions,
            error=error,
            contradiction="; ".join(bracket.contradictions) or None,
            effort=bracket.effort,
        )

    def quick_proof(
        self, x: ArrayLike, epsilon: float, indices: Sequence[int] = (), target: int | None = None
    ) -> NDArray[np.bool_]:
        """For each input of a batch, whether bounds alone prove it robust within `epsilon`."""
        points = self.checked(x)
        proved = np.zeros(len(points), np.bool_)
        search = native if self.metric.norm == "linf" else balls
        for k, prediction in enumerate(self._predict(points).tolist()):
            pulse.beat()
            if prediction == target:
                continue
            problem = self._problem(points[k], prediction, target, math.inf, epsilon)
            if search is native and not self.certifier:
                proved[k] = native.quick_proof(self.graph, problem.goal, *problem.box(epsilon))
            elif search.by_bounds(bracket := Bracket(problem), epsilon):
                proved[k] = True
                self._certify(
                    bracket, indices[k] if indices else k, prediction, target, epsilon, True
                )
        self._check_graph(points[proved], epsilon)
        return proved

    def checked(self, x: ArrayLike) -> Vector:
        """Inputs as flat rows, as the model sees them in float32."""
        points = np.asarray(x, np.float32).reshape(-1, len(self.low)).astype(np.float64)
        if not np.isfinite(points).all():
            raise StandoffError("an input holds NaN or infinity")
        if ((points < self.low) | (points > self.high)).any():
            raise StandoffError(
                f"inputs run from {points.min():g} to {points.max():g}, and some lie outside the "
                f"domain ({self.low.min():g} to {self.high.max():g}): scale them or give the domain"
            )
        return points

    def _certify(
        self,
        bracket: Bracket,
        index: int,
        prediction: int,
        target: int | None,
        epsilon: float | None,
        robust: bool,
    ) -> None:
        if not (self.certifier and self.destination):
            return
        # A store keeps a guard's partial proof to go on from. A user could mistake it for `robust`.
        partial = bracket.lower if epsilon is None or self.destination.prefix else 0.0
        proved = None if bracket.contradictions else epsilon if robust else partial or None
        question = self.certifier.question(bracket.problem, prediction, target)
        self.certifier.write_distance(
            self.destination, index, question, bracket, proved, with_witness=epsilon is None
        )

    def _check_attempts(self, points: Vector, attempts: list[Attempt], epsilon: float) -> None:
        radii = np.array([max(each.lower, epsilon if each.robust else 0) for each in attempts])
        proved = (radii > 0) | [each.robust for each in attempts]
        self._check_graph(points[proved], radii[proved, None])

    def _check_graph(self, points: Vector, radius: Vector | float) -> None:
        """A proof is about the graph. Once the model was seen to differ, none counts."""
        if self._refusal:
            raise self._refusal
        low, high = self.metric.box(points, radius)
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        try:
            check_graph(self.graph, self.model, points.reshape(-1, *self.shape), low, high)
        except UnsupportedModelError as refusal:
            self._refusal = refusal
            raise

    def _predict(self, points: Vector) -> torch.Tensor:
        like = next(self.model.parameters(), next(self.model.buffers(), torch.empty(0)))
        dtype = like.dtype if like.is_floating_point() else torch.float32
        batch = torch.tensor(points, dtype=dtype, device=like.device).reshape(-1, *self.shape)
        with evaluating(self.model), torch.no_grad():
            logits: torch.Tensor = self.model(batch)
        return logits.argmax(1)

    def _horizon(self, x: Vector, epsilon: float) -> float:
        """The radius at which an unbounded domain is cut off, past all its finite ends."""
        free = ~self.metric.fixed(len(x))
        room = (np.stack([x - self.low, self.high - x]) / self.metric.units(len(x)))[:, free]
        if np.isfinite(room).all():
            return math.inf
        far = _FAR * (1 + float(self.metric.measure(x * free)))
        return max(far, 2 * epsilon, float(room[np.isfinite(room)].max(initial=0)))

    def _problem(
        self, x: Vector, prediction: int, target: int | None, deadline: float, epsilon: float = 0
    ) -> Problem:
        def replay(candidate: Witness) -> bool:
            return bool(confirm(self.model, candidate.reshape(1, *self.shape), prediction, target))

        goal = Question(target=target).goal(prediction, self.graph.classes)
        low, high = self.metric.box(x, horizon := self._horizon(x, epsilon))
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        return Problem(self.graph, x, low, high, goal, replay, deadline, self.metric, horizon)
