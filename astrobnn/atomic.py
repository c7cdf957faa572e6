"""Writing files so that nothing is lost: no input, no other run's output, and not half of one."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from astrobnn.errors import InputError

#: What a file system answers if it has no locks, as on some clusters.
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


def writable(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Check an output's place before the work that fills it."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite (--overwrite)")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    return path


def writable_figure(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Check a figure's place and format. Matplotlib would add an ending that is missing."""
    from matplotlib.backend_bases import FigureCanvasBase

    path = Path(path).expanduser()
    path = path if path.suffix or path.is_dir() else path.with_name(path.name + ".png")
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"cannot write a figure as {path.name}. End its name with .png or .pdf")
    return writable(path, overwrite)


def writable_folder(path: str | os.PathLike[str]) -> Path:
    """Make a folder for outputs, if it is not there."""
    path = Path(path).expanduser().absolute()
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    if not path.is_dir() or not os.access(path, os.W_OK):
        raise InputError(f"cannot write in {path}: it is not a folder, or is read-only")
    return path


def named_files(value: Any) -> Iterator[Path]:
    """The existing files that a value names, or that anything inside of it does."""
    inner: Iterable[Any] = ()
    if isinstance(value, str | os.PathLike):
        with suppress(OSError, RuntimeError):  # text that cannot be a path
            if (path := Path(value).expanduser()).is_file():
                yield path
    elif isinstance(value, Mapping):
        inner = value.values()
    elif isinstance(value, list | tuple):
        inner = value
    elif is_dataclass(value):
        inner = [getattr(value, field.name, None) for field in fields(value)]
    for each in inner:
        yield from named_files(each)


def keep_apart(outputs: Iterable[Path | None], inputs: Any) -> None:
    """Refuse an output that is, under any name, another or one of the files that `inputs` name."""
    read = {_identity(path) for path in named_files(inputs)}
    written = set()
    for path in filter(None, outputs):
        identity = _identity(path)
        if identity in read:
            raise InputError(f"{path} is an input of this run. Choose another output")
        if identity in written:
            raise InputError(f"two outputs would both be {path}. Give them different names")
        written.add(identity)


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except FileNotFoundError:
        return path.resolve()
    return status.st_dev, status.st_ino


@contextmanager
def exclusive(path: Path | None) -> Iterator[None]:
    """Hold an output, a file or a folder, against other runs. A killed run's hold ends with it."""
    if path is None:
        yield
        return
    import locket

    folder = path if path.is_dir() else path.parent
    name = folder.resolve() / (".astrobnn.lock" if path.is_dir() else f".{path.name}.lock")
    lock = locket.lock_file(str(name), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise InputError(
            f"another run is writing {path}. Wait for it, or choose another output"
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows does not remove a file that is open
            name.unlink()
        if lock:
            lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, with the same ending, which becomes `path` on success."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
