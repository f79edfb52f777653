"""Show that the prover's tests catch unsound changes to it, and pass without them.

python benchmarks/mutants.py [NAME ...] [--tests PATH]

Every change is planted in one copy of the source, behind a switch that is read at run time, so
the kernels are compiled once.
"""

import argparse
import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
NATIVE = Path("standoff/exact/native")

# For each mutant, a file under NATIVE and its edits, from old text to new. The old text stands in
# exactly one statement, and is spelt as `ast.unparse` would, on one line.
MUTANTS: dict[str, tuple[str, dict[str, str]]] = {
    "pinning-forgets-kinks": (
        "reduce/pinning.py",
        {"high == 0 and most <= 0": "high == 0", "low == 0 and most <= 0": "low == 0"},
    ),
    "pinning-too-eager": ("reduce/pinning.py", {"> spread[value]": "> 0.8 * spread[value]"}),
    "narrowing-halves-the-budget": (
        "reduce/ranges.py",
        {"budget = -constant": "budget = -constant / 2", "budget -= ": "budget -= 0.5 * "},
    ),
    "sibling-keeps-cuts": (
        "lp/branching.py",
        {"node.restore(snapshot)": "list(map(np.copyto, node.ranges, snapshot.arrays[1:3]))"},
    ),
    "states-dropped-early": ("clusters/cluster_search.py", {">= -bound": ">= -bound / 2"}),
    "clusters-skip-a-child": (
        "clusters/cluster_search.py",
        {"stack.append(replace(later,": "(replace(later,"},
    ),
    "merging-loses-states": ("clusters/states.py", {"in_a, len(in_b),": "in_a, 1,"}),
    "lp-skips-a-child": ("lp/branching.py", {"stack.append(": "("}),
    "envelopes-too-deep": (
        "lp/cuts.py",
        {"max(high - total, 0.0)": "max(high - total, 0.0) - 0.02 * ranges.high[value]"},
    ),
    "clusters-never-look": (
        "clusters/cluster_search.py",
        {"[_Node(root, lines, _FIRST_RATE)]": "[]"},
    ),
    "reduction-ignores-rounding": ("reduce/reduction.py", {"offset -= 2 * error": "pass"}),
    "lagrangian-ignores-rounding": ("lp/programme.py", {"ROUNDOFF *": "0.0 *"}),
    "ranges-ignore-rounding": ("reduce/reduction.py", {"slack = ROUNDOFF": "slack = 0.0"}),
    "knapsack-ignores-rounding": ("reduce/ranges.py", {"ROUNDOFF * (count": "0.0 * (count"}),
    "ceiling-ignores-rounding": ("reduce/ranges.py", {"ROUNDOFF * (terms": "0.0 * (terms"}),
    "pinning-ignores-rounding": ("reduce/pinning.py", {"ROUNDOFF *": "0.0 *"}),
    "chords-ignore-rounding": ("lp/cuts.py", {"ROUNDOFF - slope": "-slope"}),
    "envelopes-ignore-rounding": ("lp/cuts.py", {"ROUNDOFF *": "0.0 *"}),
    "states-ignore-rounding": ("clusters/decomposition.py", {"ROUNDOFF *": "0.0 *"}),
    "states-trust-their-slopes": (
        "clusters/decomposition.py",
        {"clusters.slope[0, entry] = slope": "pass"},
    ),
    "top-charges-nothing": ("clusters/layer.py", {"+ owed @ self._charge": ""}),
    "top-takes-any-price": ("clusters/top.py", {"price if price > 0 else 0.0": "price"}),
    "top-ignores-rounding": ("clusters/layer.py", {"ROUNDOFF *": "0.0 *"}),
    "leaf-fixes-open-units": ("clusters/cluster_search.py", {"(on > 0) & (off == 0)": "on > off"}),
    "bisection-skips-a-half": ("bisection.py", {"range(2 if": "range(1 if"}),
    "tree-holds-one-side": ("tuned/tree.py", {"[1, -1]": "[1, 1]"}),
    "tree-trusts-float32": ("tuned/tree.py", {"proved >= 0": "True"}),
    "pins-go-free": ("tuned/bound.py", {"charge = abs(pull) *": "charge = 0.9 * abs(pull) *"}),
    "pinned-chords-too-low": ("tuned/bound.py", {"pinned * lifted[j]": "0.9 * pinned * lifted[j]"}),
    "trends-forget-the-lift": ("tuned/layers.py", {"+ lift / 2 @": "+ lift / 3 @"}),
    "tuned-ignores-rounding": ("tuned/bound.py", {"bound - ROUNDOFF": "bound - 0.0"}),
    "tuned-trusts-its-multipliers": ("tuned/bound.py", {"constant, valid)": "constant, chosen)"}),
    "signs-hold-one-side": ("quadratic/tree.py", {"[-1, 1]": "[-1, -1]"}),
    "squares-trust-their-slopes": (
        "quadratic/bound.py",
        {"np.fmin(np.fmax(slopes, low), high)": "slopes"},
    ),
    "squares-too-flat": ("quadratic/bound.py", {"inverse / 2": "inverse / 2.01"}),
    "squares-trust-the-factor": ("quadratic/bound.py", {"trace - np.abs(left).sum()": "trace"}),
    "tightening-overshoots": ("tuned/tightening.py", {"units], -high)": "units], -high - 1e-09)"}),
}

# The tests that run first for a change in each folder, which saves most of the time.
_NEAREST_TESTS = {
    "reduce": "kernels_reduce or never_pruned",
    "lp": "kernels_lp or lp-",
    "clusters": "clusters",
    "tuned": "tuned or tree",
    "quadratic": "quadratic or signs",
    "bisection.py": "bisection",
}

# Cached kernels find the number by a symbol, which each process binds anew.
SWITCH = """
import os
import llvmlite.binding
import numba

def _bind(number):
    function = numba.cfunc("int64()")(lambda: number)
    llvmlite.binding.add_symbol("standoff_mutant", function.address)
    return function

_kept_alive = _bind(int(os.environ["STANDOFF_MUTANT"]))
_read = numba.types.ExternalFunction("standoff_mutant", numba.int64())

@numba.njit
def live_mutant():
    return _read()
"""


class Edit(NamedTuple):
    mutant: int
    old: str
    new: str


class _Planter(ast.NodeTransformer):
    """Puts a switch round the innermost statement that holds an edit's old text."""

    def __init__(self, edits: list[Edit]) -> None:
        self.planted = dict.fromkeys(edits, 0)

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.stmt) or isinstance(node, ast.ImportFrom):
            return self.generic_visit(node)
        text, before = ast.unparse(node), self.planted.copy()
        switched = self.generic_visit(node)
        here = [edit for edit in before if edit.old in text and self.planted[edit] == before[edit]]
        for edit in here:
            self.planted[edit] += text.count(edit.old)
            chosen = ast.parse(f"live_mutant() == {edit.mutant}", mode="eval").body
            switched = ast.If(chosen, ast.parse(text.replace(edit.old, edit.new)).body, [switched])
        return switched


def planted_sources() -> dict[Path, str]:
    """The new text of each file that a mutant changes. Mutants count from 1."""
    edits = defaultdict(list)
    for number, (file, changes) in enumerate(MUTANTS.values(), 1):
        edits[NATIVE / file] += [Edit(number, *change) for change in changes.items()]
    sources = {}
    for file, own in edits.items():
        planter = _Planter(own)
        tree = planter.visit(ast.parse((ROOT / "src" / file).read_text()))
        for edit, count in planter.planted.items():
            if count != 1:
                raise ValueError(f"{edit.old!r} stands {count} times in {file}, and not once")
        sources[file] = f"from standoff.mutant import live_mutant\n{ast.unparse(tree)}\n"
    return sources


def first_failure(source: Path, mutant: int, tests: str, only: str = "") -> str | None:
    """The first test that fails, and why. None if all pass."""
    options = ["-x", "-q", "--tb=no", "-rf", "-p", "no:cacheprovider", "-k", only]
    settings = {"PYTHONPATH": str(source), "STANDOFF_MUTANT": str(mutant), "COLUMNS": "400"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", tests, *options],
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    if run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return None
    # A crash, or a change that does not compile, says nothing about the tests.
    failure = re.search(r"^FAILED \S+::(.* - (?:assert|AssertionError).*)", run.stdout, re.M)
    if failure is None:
        sys.exit(f"no assertion failed, but the tests did not pass:\n{run.stdout}{run.stderr}")
    return failure[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MUTANTS)}")
    parser.add_argument("--tests", default="tests/exact/prover", metavar="PATH")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MUTANTS):
        parser.error(f"there is no mutant {', '.join(sorted(unknown))}")
    chosen = arguments.names or list(MUTANTS)
    survivors = []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        shutil.copytree(ROOT / "src", source, dirs_exist_ok=True)
        (source / "standoff" / "mutant.py").write_text(SWITCH)
        for file, text in planted_sources().items():
            (source / file).write_text(text)
        if failure := first_failure(source, 0, arguments.tests):
            sys.exit(f"the unchanged code fails {failure}")
        print(f"{'unchanged':30} passes", flush=True)
        for name in chosen:
            trial = (source, list(MUTANTS).index(name) + 1, arguments.tests)
            nearest = _NEAREST_TESTS[Path(MUTANTS[name][0]).parts[0]]
            failure = first_failure(*trial, nearest) or first_failure(*trial, f"not ({nearest})")
            print(f"{name:30} {f'fails {failure:.130}' if failure else 'SURVIVES'}", flush=True)
            if failure is None:
                survivors.append(name)
    print(f"{len(chosen) - len(survivors)} of {len(chosen)} mutants are caught")
    sys.exit(1 if survivors else 0)


if __name__ == "__main__":
    main()
