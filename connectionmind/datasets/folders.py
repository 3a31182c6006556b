"""The files of a folder or a zip archive, and which of them nothing has read."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from connectionmind.datasets.files import check_size, reading
from connectionmind.errors import DataError


class Folder:
    def __init__(self, path: Path, entries: list[str]) -> None:
        self.path = path
        self.entries = sorted(entry for entry in set(entries) if not _is_hidden(entry))
        """The names of the files and folders directly in it."""
        self._taken: set[str] = set()

    def find(self, *patterns: str) -> list[str]:
        """The entries that match any of the patterns, in any case."""
        return [
            name
            for name in self.entries
            if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
        ]

    def holds_parquet(self, name: str) -> bool:
        return any((self.path / name).rglob("*.parquet"))

    def take(self, name: str) -> Path:
        """Where the entry can be read. It then counts as used."""
        self._taken.add(name)
        return self.path / name

    def give_back(self, name: str) -> None:
        self._taken.discard(name)

    def unused(self) -> tuple[str, ...]:
        return tuple(name for name in self.entries if name not in self._taken)


class ZipFolder(Folder):
    """Unpacks an entry only when it is taken, so that the limit on size counts nothing that is never read."""

    def __init__(self, archive: zipfile.ZipFile, scratch: Path) -> None:
        files = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not _is_hidden(member.filename)
        ]
        paths = [member.filename.split("/") for member in files]
        # Most archives hold one folder, with the data in it.
        root = (
            paths[0][:1]
            if paths and all(len(path) > 1 and path[0] == paths[0][0] for path in paths)
            else []
        )
        self._members = [
            (path[len(root)], member) for path, member in zip(paths, files, strict=True)
        ]
        self._archive, self._scratch = archive, scratch
        super().__init__(scratch.joinpath(*root), [entry for entry, _ in self._members])

    def holds_parquet(self, name: str) -> bool:
        return any(
            entry == name and member.filename.endswith(".parquet")
            for entry, member in self._members
        )

    def take(self, name: str) -> Path:
        path = super().take(name)
        check_size(
            self._scratch,
            sum(member.file_size for entry, member in self._members if entry in self._taken),
        )
        self._archive.extractall(
            self._scratch, [member for entry, member in self._members if entry == name]
        )
        return path


@contextmanager
def opened(path: Path) -> Iterator[Folder]:
    if path.is_dir():
        yield Folder(path, [entry.name for entry in path.iterdir()])
        return
    with reading(path), tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                yield ZipFolder(archive, Path(scratch))
        except zipfile.BadZipFile as error:
            raise DataError(f"{path}: not a whole zip archive: {error}") from error
        except DataError as error:
            raise DataError(str(error).replace(scratch, str(path))) from error


def _is_hidden(name: str) -> bool:
    """Also a name that would lead out of the folder."""
    return name.startswith(("/", "__MACOSX")) or any(
        part.startswith(".") for part in name.split("/")
    )
