import fcntl
import os

import pytest

from pyflow._base import atomic


@pytest.mark.parametrize("is_supported", [True, False])
def test_a_sync_is_a_full_one_where_the_system_has_that(tmp_path, monkeypatch, is_supported):
    """macOS is imitated here, and has not been tried."""
    done = []

    def control(descriptor, request):
        if not is_supported:
            raise OSError("not on this file system")
        done.append(request)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: done.append("fsync"))
    atomic.replace(tmp_path / "file", b"data")
    assert done == [51 if is_supported else "fsync"] * 2  # The file, then its folder.
