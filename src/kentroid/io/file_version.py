"""Detection of changes to a file that is read more than once."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from kentroid.core.errors import InputError

_open_binary = partial(open, mode="rb")


@dataclass(frozen=True, slots=True, kw_only=True)
class FileVersion:
    """The identity of a file when it was first read. Inode numbers are compared only on the same host."""

    path: str
    size: int
    modified_ns: int
    inode: int
    host_name: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        status = path.stat()
        return cls(
            path=str(path.absolute()),
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            inode=status.st_ino,
            host_name=platform.node(),
        )

    @contextmanager
    def open_unchanged(self, open_file: Callable[[str], Any] = _open_binary) -> Iterator[Any]:
        """Open the file, and raise `InputError` if it has changed before or while it is read.

        That error replaces any other, because a changed file also appears corrupt.
        """
        self._check_unchanged()
        try:
            with open_file(self.path) as file:
                yield file
        finally:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        try:
            current = self.from_path(Path(self.path))
        except FileNotFoundError as error:
            raise InputError(
                f"{self.path} cannot be found. "
                "It must exist until the run ends, at a path that every Dask worker can read."
            ) from error
        is_replaced = current.host_name == self.host_name and current.inode != self.inode
        if is_replaced or (current.size, current.modified_ns) != (self.size, self.modified_ns):
            raise InputError(
                f"{self.path} changed while it was being read: its size, modification time or inode differs. "
                "Run again when nothing writes to it, or use a copy."
            )
