"""A type of vendor that does the job's steps, and reports the files that each is said to read.

The cache takes nothing from a fake, so the second night needs one that a config can name.
"""

import sys
from pathlib import Path

import work

from pyflow.vendors import Capabilities, Used, VendorSettings


class Settings(VendorSettings):
    def build(self, site):
        return Worker()


class Worker:
    capabilities = Capabilities(tools=True, reports_reads=True)

    async def turn(self, request, emit):
        for name in work.JOB["reads"].get(request.prompt, ()):
            emit(Used("read", request.root / name))
        return await work.step(request.prompt)

    async def release(self, session):
        pass

    async def aclose(self):
        pass


def installed():
    """The vendor's name, once pyflow can find it."""
    (info := Path("night-1.dist-info")).mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: night\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[pyflow.vendors]\nnight = {__name__}:Settings\n")
    sys.path.append(str(Path.cwd()))
    return "night"
