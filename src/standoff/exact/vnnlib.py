"""Local-robustness properties in VNN-LIB, the format of the verification competition."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from standoff.errors import StandoffError

MAX_NESTING = 100

Expression: TypeAlias = "str | list[Expression]"


class Comparison(NamedTuple):
    """`greater >= lesser`, or `>`. A side is a number, or a variable such as ("X", 3)."""

    greater: float | tuple[str, int]
    lesser: float | tuple[str, int]
    strict: bool


@dataclass(frozen=True, eq=False)
class Property:
    """Does the box hold an input at which some rival reaches the `named` class?

    Or, if `targeted`, one at which the named class reaches all its rivals.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    outputs: int
    named: int
    rivals: list[int]
    targeted: bool
    strict: bool  # whether a tie falls short

    def lead(self, outputs: NDArray[np.float32]) -> float:
        margin = float((outputs[self.rivals] - outputs[self.named]).max())
        return -margin if self.targeted else margin

    def holds_for(self, outputs: NDArray[np.float32]) -> bool:
        """Whether these outputs make a counterexample."""
        return self.lead(outputs) > 0 if self.strict else self.lead(outputs) >= 0


def _refuse(what: str) -> StandoffError:
    return StandoffError(
        f"the property has {what}; only local robustness is supported: "
        "a box of inputs, and one class compared with others"
    )


def _show(expression: Expression) -> str:
    text = (
        expression if isinstance(expression, str) else f"({' '.join(map(_show, expression[:4]))})"
    )
    return text[:60]


def _expressions(text: str) -> list[Expression]:
    stack: list[list[Expression]] = [[]]
    for match in re.finditer(r";[^\n\r]*|([()]|[^\s();]+)", text):
        if match[1] == "(":
            stack.append([])
            if len(stack) > MAX_NESTING:
                raise StandoffError(f"the property is nested more than {MAX_NESTING} deep")
        elif match[1] == ")":
            if len(stack) == 1:
                raise StandoffError("the property has a ) that closes nothing")
            closed = stack.pop()
            stack[-1].append(closed)
        elif match[1]:
            stack[-1].append(match[1])
    if len(stack) > 1:
        raise StandoffError("the property is truncated: a ( is never closed")
    return stack[0]


def _joined_by(connective: str, expression: Expression) -> Iterator[Expression]:
    """The operands of nested `and`s, or of nested `or`s."""
    match expression:
        case ["and" | "or", only]:
            yield from _joined_by(connective, only)
        case [head, *operands] if head == connective and operands:
            for operand in operands:
                yield from _joined_by(connective, operand)
        case _:
            yield expression


def _term(expression: Expression, declared: dict[str, set[int]]) -> float | tuple[str, int]:
    match expression:
        case ["-", str(inner)] if isinstance(number := _term(inner, declared), float):
            return -number
        case str() if found := re.fullmatch(r"([XY])_(\d{1,9})", expression):
            if int(found[2]) not in declared[found[1]]:
                raise StandoffError(f"the property uses {expression}, which it does not declare")
            return found[1], int(found[2])
        case str() if re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", expression):
            return float(expression)
    raise _refuse(f"the term {_show(expression)}")


def _comparison(expression: Expression, declared: dict[str, set[int]]) -> Comparison:
    match expression:
        case [">=" | ">" as sign, greater, lesser] | ["<=" | "<" as sign, lesser, greater]:
            return Comparison(_term(greater, declared), _term(lesser, declared), "=" not in sign)
        case ["and", *_]:
            raise _refuse("a disjunction of conjunctions")
    raise _refuse(f"the condition {_show(expression)}")


def _declarations_and_conditions(text: str) -> tuple[dict[str, set[int]], list[Expression]]:
    declared: dict[str, set[int]] = {"X": set(), "Y": set()}
    conditions: list[Expression] = []
    for command in _expressions(text):
        match command:
            case ["declare-const", str(name), "Real"] if re.fullmatch(r"[XY]_\d{1,9}", name):
                declared[name[0]].add(int(name[2:]))
            case ["assert", condition]:
                conditions += _joined_by("and", condition)
            case ["check-sat" | "get-model" | "set-logic" | "set-info" | "exit", *_]:
                pass
            case _:
                raise _refuse(f"the command {_show(command)}")
    for letter, numbers in declared.items():
        if not numbers or max(numbers) != len(numbers) - 1:
            raise StandoffError(f"the property must declare {letter}_0, {letter}_1, … with no gap")
    return declared, conditions


def parse_property(text: str) -> Property:
    declared, conditions = _declarations_and_conditions(text)
    low, high = np.full(len(declared["X"]), -np.inf), np.full(len(declared["X"]), np.inf)
    clauses: list[list[tuple[int, int, bool]]] = []
    for condition in conditions:
        options = [_comparison(option, declared) for option in _joined_by("or", condition)]
        clause = []
        for option in options:
            match option:
                case ("Y", int(winner)), ("Y", int(loser)), strict:
                    clause.append((winner, loser, strict))
                case ("X", int(k)), float(limit), strict if len(options) == 1:
                    low[k] = max(low[k], math.nextafter(limit, math.inf) if strict else limit)
                case float(limit), ("X", int(k)), strict if len(options) == 1:
                    high[k] = min(high[k], math.nextafter(limit, -math.inf) if strict else limit)
                case (("Y", _), float(), _) | (float(), ("Y", _), _):
                    raise _refuse("a threshold on an output")
                case _:
                    raise _refuse("a condition on inputs that is no box")
        clauses += [clause] if clause else []
    if (unbounded := np.flatnonzero(~(np.isfinite(low) & np.isfinite(high)))).size:
        raise _refuse(f"no lower or no upper bound on X_{unbounded[0]}")
    if (empty := np.flatnonzero(low > high)).size:
        raise StandoffError(f"the property's bounds on X_{empty[0]} leave no value")
    return Property(low, high, len(declared["Y"]), *_contest(clauses))


def _contest(clauses: list[list[tuple[int, int, bool]]]) -> tuple[int, list[int], bool, bool]:
    """The named class, its rivals, and whether the property is targeted and strict."""
    if not clauses:
        raise _refuse("no condition on the outputs")
    targeted = len(clauses) > 1
    if targeted and any(len(clause) > 1 for clause in clauses):
        raise _refuse("a conjunction of disjunctions")
    comparisons = [comparison for clause in clauses for comparison in clause]
    winners, losers, strict = map(set, zip(*comparisons, strict=True))
    named, rivals = (winners, losers) if targeted else (losers, winners)
    if len(named) > 1 or named & rivals:
        raise _refuse("comparisons that ask for the smallest output, or for no one class")
    if len(strict) > 1:
        raise _refuse("both strict and non-strict comparisons of outputs")
    return named.pop(), sorted(rivals), targeted, strict.pop()
