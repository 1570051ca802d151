"""An excerpt of real smartwatch recordings. `LICENSE` beside it has the credit."""

from importlib import resources
from pathlib import Path

from sensilla.errors import SensillaError
from sensilla.files import replacing

OPTIONS = {"target": "exercise", "group": "subject", "series": "recording", "rate": "50", "test": "subject >= 8"}


def copy_data(folder: Path) -> Path:
    """Puts the recordings and their licence in the folder, and returns the recordings' path."""
    names = {"watch.csv.gz": "watch.csv.gz", "watch.LICENSE": "LICENSE"}
    return _written(
        folder, {name: resources.files(__name__).joinpath(own).read_bytes() for name, own in names.items()}
    )[0]


def write_samples(folder: Path) -> list[Path]:
    from sensilla.demo import plant

    return [copy_data(folder), *_written(folder, plant.contents())]


def _written(folder: Path, contents: dict[str, bytes]) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SensillaError(f"cannot make the folder {folder}: {error.strerror}.") from error
    for name, content in contents.items():
        if (path := folder / name).is_file() and path.read_bytes() != content:
            raise SensillaError(f"{path} exists and is not the demo's. Choose another folder with -o.")
        with replacing(path) as stream:
            stream.write(content)
    return [folder / name for name in contents]
