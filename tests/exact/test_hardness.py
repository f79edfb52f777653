import itertools

import numpy as np
import pytest
from typer.testing import CliRunner

from standoff.cli.main import build_app
from standoff.data.datasets import load_dataset
from standoff.errors import StandoffError
from standoff.exact.hardness import CENTRE, Formula, FormulaNetwork, parse_dimacs
from standoff.exact.solver import ExactSolver
from standoff.models.loading import load_model
from tests.exact.milp.helpers import BACKENDS


def true_literals(formula, assignment):
    """The fewest in any clause."""
    return min(sum(assignment[abs(k) - 1] == (k > 0) for k in clause) for clause in formula.clauses)


def random_formula(seed, variables, clauses):
    rng = np.random.default_rng(seed)
    picks = [rng.choice(variables, 3, replace=False) + 1 for _ in range(clauses)]
    return Formula(variables, (picks * rng.choice([-1, 1], (clauses, 3))).tolist())


EVERY_CLAUSE = [[a, 2 * b, 3 * c] for a, b, c in itertools.product((1, -1), repeat=3)]


@pytest.mark.parametrize("solver", ["native", *BACKENDS])
@pytest.mark.parametrize(
    ("formula", "satisfiable"),
    [
        (Formula(3, EVERY_CLAUSE), False),
        (Formula(3, EVERY_CLAUSE[1:]), True),
        (random_formula(0, 6, 3), True),
        (random_formula(1, 5, 13), True),
        (random_formula(2, 4, 17), False),
    ],
)
def test_attackable_exactly_when_satisfiable(solver, formula, satisfiable):
    assignments = itertools.product((False, True), repeat=formula.variables)
    most = max(true_literals(formula, assignment) for assignment in assignments)
    assert (most > 0) == satisfiable
    x = np.full(formula.variables, CENTRE, np.float32)
    search = ExactSolver(FormulaNetwork(formula), x.shape, solver=solver)
    search.warm_up()
    attempt = search.solve(x, time_limit=120)
    assert attempt.status == ("closed" if satisfiable else "unreachable")
    if satisfiable:
        # At radius r a true literal is worth 2r, and a clause needs more than ½.
        assert attempt.lower <= 1 / (4 * most) < attempt.upper
        assert true_literals(formula, attempt.witness > CENTRE) > 0


def test_dimacs_as_it_is_found():
    text = "c a comment\r\n\r\np  cnf 3  3 \r\n 1 -2\r\n3 0 -1 0\r\nc another\r\n2\r\n%\r\n0\r\n"
    assert parse_dimacs(text) == Formula(3, [[1, -2, 3], [-1], [2]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3 0", "starts with the line"),
        ("p cnf 2 1\n1 x 0", "line 2 is not DIMACS"),
        ("p cnf 2 1\n1 3 0", "past the 2 declared"),
        ("p cnf 2 2\n1 2 0", "declares 2 clauses, but has 1"),
        ("p cnf 99999999 1\n1 0", "from 1 to 2,000 variables"),
    ],
)
def test_bad_dimacs(text, cause):
    with pytest.raises(StandoffError, match=cause):
        parse_dimacs(text)


def test_command_writes_the_network_and_its_input(tmp_path):
    (tmp_path / "f.cnf").write_text("p cnf 2 3\n1 2 0\n-1 2 0\n-1 -2 0\n")
    arguments = ["hardness", str(tmp_path / "f.cnf"), "-o", str(tmp_path / "f.onnx")]
    assert CliRunner().invoke(build_app(), arguments).exit_code == 0
    search = ExactSolver(load_model(tmp_path / "f.onnx"), (2,), solver="highs")
    attempt = search.solve(load_dataset(tmp_path / "f.npz").x[0], time_limit=60)
    assert (attempt.witness > CENTRE).tolist() == [False, True]
