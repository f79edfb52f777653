"""Where certificates go. It is light to import, as the workflow's dry run needs it."""

from dataclasses import dataclass
from pathlib import Path

from standoff.errors import StandoffError

EXPORTED = "model.onnx"


@dataclass(frozen=True)
class Destination:
    folder: Path
    source: str | Path | None = None  # the model's file, if it has one
    # In a store, it tells one task's certificates from another's. ONNX files then go by their hash.
    prefix: str = ""
    earlier: Path | None = None  # what to go on from; by default, the file that will be replaced

    @classmethod
    def of(cls, folder: str | Path | None, model: object) -> "Destination | None":
        """For a user's folder. `model` is as the user gave it."""
        if folder is None:
            return None
        path = Path(folder).expanduser()
        if path.exists() and not path.is_dir():
            raise StandoffError(f"certificates go in a folder, and {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        return cls(path, model if isinstance(model, str | Path) else None)

    def file(self, index: int) -> Path:
        return self.folder / file_name(self.prefix, index)

    def onnx(self, sha256: str) -> Path:
        return self.folder / (f"{sha256}.onnx" if self.prefix else EXPORTED)


def file_name(prefix: str, index: int) -> str:
    return f"{prefix}{index}.cert"


def check_certifiable(solver: str, mode: str = "exact") -> None:
    if mode == "attack":
        raise StandoffError("an attack proves nothing: certificates need the mode exact or bound")
    if solver != "native":
        raise StandoffError(f"certificates need the native solver: {solver} gives no proof")
