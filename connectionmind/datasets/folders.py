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
        """The entries that match any of the patterns, in upper or lower case."""
        return [name for name in self.entries if _matches(name, patterns)]

    def holds_parquet(self, name: str) -> bool:
        return any((self.path / name).rglob("*.parquet"))

    def take(self, name: str) -> Path:
        """Where the entry can be read. It then counts as used."""
        self._taken.add(name)
        return self.path / name

    def give_back(self, name: str) -> None:
        """The entry counts as unused again."""
        self._taken.discard(name)

    def unused(self) -> tuple[str, ...]:
        return tuple(name for name in self.entries if name not in self._taken)


class ZipFolder(Folder):
    """Unpacks an entry only when it is taken, so that the limit on size counts no unread file."""

    def __init__(self, archive: zipfile.ZipFile, scratch: Path) -> None:
        self._archive = archive
        self._scratch = scratch
        files = [member for member in archive.infolist() if not member.is_dir()]
        files = [member for member in files if not _is_hidden(member.filename)]
        root = _single_top_folder(files)

        self._members: dict[str, list[zipfile.ZipInfo]] = {}
        """The archive's files that make up each entry."""
        for member in files:
            entry = member.filename.split("/")[1 if root else 0]
            self._members.setdefault(entry, []).append(member)
        super().__init__(scratch / root, list(self._members))

    def holds_parquet(self, name: str) -> bool:
        return any(member.filename.endswith(".parquet") for member in self._members.get(name, []))

    def take(self, name: str) -> Path:
        path = super().take(name)
        unpacked_bytes = 0
        for entry in self._taken:
            unpacked_bytes += sum(member.file_size for member in self._members.get(entry, []))
        check_size(self._scratch, unpacked_bytes)
        self._archive.extractall(self._scratch, self._members.get(name, []))
        return path


@contextmanager
def opened(path: Path) -> Iterator[Folder]:
    """`path` is a folder or a zip archive."""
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
            # The user knows the archive, and not the folder that it was unpacked into.
            raise DataError(str(error).replace(scratch, str(path))) from error


def _single_top_folder(files: list[zipfile.ZipInfo]) -> str:
    """Most archives hold one folder, with the data in it. This is its name, or else ""."""
    if not all("/" in member.filename for member in files):
        return ""
    top_folders = {member.filename.split("/")[0] for member in files}
    return top_folders.pop() if len(top_folders) == 1 else ""


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _is_hidden(name: str) -> bool:
    """A name that would lead out of the folder, by a leading / or by .., counts as hidden too."""
    if name.startswith(("/", "__MACOSX")):
        return True
    return any(part.startswith(".") for part in name.split("/"))
