"""A FUSE file system that keeps the case of names and ignores it, as a Mac's disk does.

`python -m tests.git.folding_disk COMMAND...` mounts one, and runs the command with `{}` replaced by
its path. The kernel caches names, which makes it several times faster, but nothing about a file.
"""

import errno
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing import Process

from mfusepy import FUSE, Operations

from tests.support.project import wait_until

STAT = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size")
TIMES = ("st_atime", "st_mtime", "st_ctime")


def by_path(function):
    return lambda self, path, *args: function(self.stored(path), *args)


class FoldingDisk(Operations):
    use_ns = True

    def __init__(self, store):
        self.store = store

    def stored(self, path):
        if os.path.lexists(self.store + path):
            return self.store + path
        above, name = os.path.split(path)
        folder = self.stored(above)
        alike = (each for each in os.listdir(folder) if each.lower() == name.lower())
        return os.path.join(folder, next(alike, name))

    access = None  # The kernel checks permissions.
    chmod, chown, mkdir = map(by_path, (os.chmod, os.lchown, os.mkdir))
    readlink, rmdir, unlink = map(by_path, (os.readlink, os.rmdir, os.unlink))

    def getattr(self, path, fh=None):
        info = os.fstat(fh) if fh else os.lstat(self.stored(path))
        times = {name: getattr(info, f"{name}_ns") for name in TIMES}
        return {name: getattr(info, name) for name in STAT} | times

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self.stored(path))]

    def rename(self, old, new):
        source, target = self.stored(old), self.stored(new)
        if source != target:
            os.rename(source, target)
        os.rename(target, os.path.join(os.path.dirname(target), os.path.basename(new)))

    def symlink(self, path, target):
        os.symlink(target, self.stored(path))

    def link(self, path, other):
        os.link(self.stored(other), self.stored(path))

    def utimens(self, path, times=None):
        os.utime(self.stored(path), ns=times, follow_symlinks=False)

    def truncate(self, path, length, fh=None):
        os.truncate(fh or self.stored(path), length)

    def open(self, path, flags):
        try:
            return os.open(self.stored(path), flags)
        except (
            FileNotFoundError
        ):  # It went under another spelling. This makes the kernel look again.
            raise OSError(errno.ESTALE, path) from None

    def create(self, path, mode, fi=None):
        return os.open(self.stored(path), os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)


def serve(store, mount):
    caching = {"entry_timeout": 600, "attr_timeout": 0, "negative_timeout": 0}
    with suppress(RuntimeError):  # How it ends on a signal.
        FUSE(
            FoldingDisk(store), mount, foreground=True, nothreads=True, hard_remove=True, **caching
        )


def main(command):
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as mount:
        server = Process(target=serve, args=(store, mount))
        server.start()
        try:
            wait_until(lambda: os.path.ismount(mount) or not server.is_alive())
            assert os.path.ismount(mount), "FUSE could not mount"
            return subprocess.call([word.replace("{}", mount) for word in command])
        finally:
            server.terminate()
            server.join()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
