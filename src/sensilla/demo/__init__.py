"""An excerpt of real smartwatch recordings. `LICENSE` beside it has the credit."""

from importlib import resources
from pathlib import Path

from sensilla.errors import SensillaError
from sensilla.files import replacing

OPTIONS = {"target": "exercise", "group": "subject", "series": "recording", "rate": "50", "test": "subject >= 8"}


def copy_data(folder: Path) -> Path:
    """Puts the recordings and their licence in the folder, and returns the recordings' path."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SensillaError(f"cannot make the folder {folder}: {error.strerror}.") from error
    for source, name in [("watch.csv.gz", "watch.csv.gz"), ("LICENSE", "watch.LICENSE")]:
        content, path = resources.files(__name__).joinpath(source).read_bytes(), folder / name
        if path.is_file() and path.read_bytes() != content:
            raise SensillaError(f"{path} exists and is not the demo's. Choose another folder with -o.")
        with replacing(path) as stream:
            stream.write(content)
    return folder / "watch.csv.gz"
