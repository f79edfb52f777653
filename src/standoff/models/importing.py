"""Importing a user's own code."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_source(source: str) -> ModuleType:
    """Import `package.module`, which may lie in the current folder, or `path/file.py`."""
    path = Path(source).expanduser().resolve()
    folder = path.parent if source.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    # Its own name lets other processes unpickle its classes, but it must not hide another module.
    namesake = importlib.util.find_spec(path.stem.replace(".", "_"))
    name = path.stem if namesake and namesake.origin == str(path) else str(path).replace(".", "_")
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        module.__spec__ = importlib.util.spec_from_file_location(name, path)
        try:
            importlib.machinery.SourceFileLoader(name, str(path)).exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
