"""Writing a local file so that no reader sees half of it."""

import tempfile
from pathlib import Path

from aggspark.core.errors import AggsparkError
from aggspark.core.locations import local_path


def local_file(location: str, what: str) -> Path:
    if (path := local_path(location)) is None:
        raise AggsparkError(f'{what} cannot go to the URI "{location}". Give a local or mounted path, and copy it.')
    return path


def replace_file(target: Path, content: bytes, scratch: Path | None = None) -> None:
    """The content waits in a hidden folder under `scratch`, which by default is the target's own."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch or target.parent, prefix=".") as folder:
            Path(folder, target.name).write_bytes(content)
            Path(folder, target.name).replace(target)
    except OSError as error:
        raise AggsparkError(f'Cannot write to "{scratch or target}": {error.strerror}. Choose another path.') from None
