"""The `standoff` command."""

import importlib
import inspect
import pkgutil
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from standoff import __version__
from standoff.cli import commands
from standoff.cli.options import spread
from standoff.errors import StandoffError
from standoff.startup import spare_full_collections

# The headings of `standoff --help`. Each name is a module of `commands`.
TASKS = {
    "Measure a model": ["evaluate", "attack", "exact", "guard", "calibrate", "verify"],
    "Check a proof": ["check"],
    "Bound every model": ["floor"],
    "Run a study": ["init", "estimate", "run", "status", "forget"],
    "Report and share results": ["tables", "export", "score", "vnnlib"],
    "Make hard problems": ["hardness"],
}

_warned: set[str] = set()


def commands_by_task() -> dict[str, list[str]]:
    found = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    others = [name for name in found if not any(name in names for names in TASKS.values())]
    return TASKS | ({"Other commands": others} if others else {})


def summary(description: str | None) -> str:
    """The first paragraph, on one line."""
    return " ".join(inspect.cleandoc(description or "").partition("\n\n")[0].split())


class _GroupedByTask(TyperGroup):
    # The types of the arguments belong to click or to typer, depending on typer's version.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in commands_by_task().items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), summary(self.commands[name].help)) for name in names]
                )


def _show_version(asked: bool) -> None:
    if asked:
        print(f"standoff {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Measure how far inputs lie from a classifier's decision boundary."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedByTask,
        epilog="`standoff COMMAND --help` lists the options of a command.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for names in commands_by_task().values():
        for name in names:
            module = importlib.import_module(f"{commands.__name__}.{name}")
            app.command(name, **getattr(module, "OPTIONS", {}))(spread(module.command))
    return app


def _format_warning(message: Warning | str, *_: object, **__: object) -> str:
    """Each is said once, though every worker reads the model anew."""
    line = f"warning: {message}\n"
    is_new = line not in _warned
    _warned.add(line)
    return line if is_new else ""


def main() -> None:
    spare_full_collections()
    warnings.formatwarning = _format_warning
    try:
        build_app()(prog_name="standoff")
    except (StandoffError, OSError) as error:
        sys.exit(f"error: {error}")
