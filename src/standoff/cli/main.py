"""The `standoff` command."""

import importlib
import pkgutil
import sys
import warnings

import typer

from standoff.cli import commands
from standoff.errors import StandoffError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Measure how far inputs lie from a classifier's decision boundary.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        app.command(found.name, **getattr(module, "OPTIONS", {}))(module.command)
    return app


def _format_warning(message: Warning | str, *_: object, **__: object) -> str:
    return f"warning: {message}\n"


def main() -> None:
    warnings.formatwarning = _format_warning
    try:
        build_app()(prog_name="standoff")
    except (StandoffError, OSError) as error:
        sys.exit(f"error: {error}")
