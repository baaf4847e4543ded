"""Puts a new table in the place of an old one, so that a crash leaves one of them whole.

A new folder is renamed into place. In an existing one, the new files are moved beside the old,
which have other names, and then the manifest is replaced. Either way one rename decides, and it
is of a kind that every file system makes atomic, network ones included.
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isobatch._tables.format import FORMAT, MANIFEST, MAX_MANIFEST_BYTES, OWN_FILE, VERSION

_STAGING = ".isobatch-incomplete"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def _version_in(folder: Path) -> object:
    """None unless the folder has the manifest of a table."""
    path = folder / MANIFEST
    if not path.is_file() or path.stat().st_size > MAX_MANIFEST_BYTES:
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    is_table = isinstance(manifest, dict) and manifest.get("format") == FORMAT
    return manifest.get("version") if is_table else None


def _require_replaceable(folder: Path) -> None:
    reason = "it is not a table"
    if folder.is_dir():
        names, version = set(os.listdir(folder)), _version_in(folder)
        interrupted = _STAGING in names and all(map(OWN_FILE.fullmatch, names - {_STAGING}))
        if not names or interrupted or version == VERSION:
            return
        if version is not None:
            reason = f"it is a table of version {version!r}, which this isobatch does not know"
    text = f"{reason}, so it is left alone; remove it, or choose another path"
    raise FileExistsError(errno.EEXIST, text, str(folder))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _remove_own_files(folder: Path, keep: set[str]) -> None:
    for name in set(filter(OWN_FILE.fullmatch, os.listdir(folder))) - keep:
        with suppress(OSError):
            (folder / name).unlink()


@contextmanager
def _locked(staging: Path, table: Path) -> Iterator[None]:
    """The lock dies with its process, so whatever its holder finds in `staging` is abandoned."""
    path = staging / "lock"
    busy = BlockingIOError(errno.EAGAIN, "another write to this table is under way", str(table))
    with path.open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        if not path.exists() or not os.path.samestat(os.fstat(lock.fileno()), path.stat()):
            raise busy  # Its last holder removed this file just before.
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _move_into(folder: Path, staged: Path) -> None:
    before, new = set(os.listdir(folder)), set(os.listdir(staged))
    try:
        for name in new - {MANIFEST}:
            os.replace(staged / name, folder / name)
        _sync(folder)
        os.replace(staged / MANIFEST, folder / MANIFEST)
    except BaseException:
        if (staged / MANIFEST).exists():
            _remove_own_files(folder, keep=before)
        raise
    _sync(folder)
    _remove_own_files(folder, keep=new)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files become the table unless the block raises."""
    exists = os.path.lexists(folder)
    if exists:
        _require_replaceable(folder)
        staging = folder / _STAGING
    else:
        tag = hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:16]
        staging = folder.with_name(f"{_STAGING}-{tag}")
    if staging.is_symlink():
        raise FileExistsError(errno.EEXIST, "a link is in the way; remove it", str(staging))
    staging.mkdir(parents=True, exist_ok=True)
    staged = staging / "table"
    try:
        with _locked(staging, folder):
            try:
                shutil.rmtree(staged, ignore_errors=True)
                if exists and not (folder / MANIFEST).exists():
                    _remove_own_files(folder, keep=set())  # Of an interrupted first write.
                staged.mkdir()
                yield staged
                for path in (*staged.iterdir(), staged):
                    _sync(path)
                if exists:
                    _require_replaceable(folder)
                    _move_into(folder, staged)
                else:
                    os.rename(staged, folder)  # It refuses a folder that has since been filled.
                    _sync(folder.parent)
            finally:
                shutil.rmtree(staged, ignore_errors=True)
    finally:
        with suppress(OSError):
            staging.rmdir()
