"""From a CNF formula to a ReLU network that can be attacked exactly when it is satisfiable."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from standoff.errors import StandoffError

MAX_VARIABLES = 2_000
MAX_CLAUSES = 10_000
CENTRE = 0.5  # every feature of the input that is attacked


@dataclass(frozen=True)
class Formula:
    variables: int
    clauses: list[list[int]]  # k stands for variable k, counted from 1, and -k for its negation


def parse_dimacs(text: str) -> Formula:
    header: list[int] | None = None
    clauses: list[list[int]] = [[]]
    for number, line in enumerate(text.lower().splitlines(), 1):
        words = line.split()
        if not words or words[0].startswith("c"):
            continue
        if words[0] == "%":  # how SATLIB's files end
            break
        is_header = header is None and words[:2] == ["p", "cnf"] and len(words) == 4
        try:
            numbers = [int(word) for word in words[2 if is_header else 0 :]]
        except ValueError:
            raise StandoffError(f"line {number} is not DIMACS CNF: {line[:40]!r}") from None
        if is_header:
            header = numbers
            if not (0 < header[0] <= MAX_VARIABLES and 0 < header[1] <= MAX_CLAUSES):
                raise StandoffError(
                    f"a formula must have from 1 to {MAX_VARIABLES:,} variables, "
                    f"and from 1 to {MAX_CLAUSES:,} clauses"
                )
        elif header is None:
            break
        elif max(map(abs, numbers)) > header[0]:
            raise StandoffError(f"line {number} has a variable past the {header[0]} declared")
        else:
            for literal in numbers:
                if literal:
                    clauses[-1].append(literal)
                else:
                    clauses.append([])
    if header is None:
        raise StandoffError("a DIMACS formula starts with the line `p cnf VARIABLES CLAUSES`")
    if not clauses[-1]:
        clauses.pop()
    if len(clauses) != header[1]:
        raise StandoffError(f"the formula declares {header[1]} clauses, but has {len(clauses)}")
    return Formula(header[0], clauses)


class FormulaNetwork(nn.Module):
    """Class 1 wins where every clause's literals sum to more than ½.

    A literal is ReLU(2x - 1), and its negation ReLU(1 - 2x). At most one of the two is positive,
    so a point of class 1 satisfies the formula, with x > ½ for true.
    """

    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.input_shape = (formula.variables,)
        members = torch.zeros(2 * formula.variables, len(formula.clauses))
        for column, clause in enumerate(formula.clauses):
            rows = [k - 1 if k > 0 else formula.variables - k - 1 for k in clause]
            members[rows, column] = 1
        self.members = nn.Parameter(members, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        sums = torch.relu(torch.cat([2 * x - 1, 1 - 2 * x], 1)) @ self.members
        count = self.members.shape[1]
        while count > 1:
            half = count // 2
            a, b, odd = sums[:, :half], sums[:, half : 2 * half], sums[:, 2 * half :]
            smaller = a - torch.relu(a - b)
            sums = torch.cat([smaller, odd], 1) if count % 2 else smaller
            count = count - half
        return torch.cat([0 * sums, sums - 0.5], 1)
