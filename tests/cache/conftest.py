import shutil

import pytest

import pyflow
from pyflow.vendors import _registry
from tests.support import reader
from tests.support.project import Project

EACH = """
async def main(prompts: list[str], options: dict = {}):
    return await parallel(agent(prompt, **options) for prompt in prompts)
"""


class Nightly(Project):
    """A repository in which every run is a new one, with the cache on."""

    async def night(self, source=None, **options):
        if source is not None:
            self.flow(source)
        reader.calls.clear()
        options = {"cache": True, "vendor": "reader"} | options
        return await pyflow.run(self.root / "flow.py", project=self.root, **options)

    async def ask(self, *prompts, options=None, **run):
        """One call for each prompt. `options` are theirs, and the rest the run's."""
        args = {"prompts": prompts, "options": options or {}}
        report = await self.night(args=args, **run)
        assert report.status == "ok", report
        return report

    async def misses(self, *prompts, **given):
        """Why each call missed, with `None` for a hit."""
        calls = [call for call in (await self.ask(*prompts, **given)).records if call.prompt]
        assert sorted(reader.calls) == sorted(call.prompt for call in calls if not call.cached)
        return [None if call.cached else call.cache_miss or "not asked" for call in calls]

    def configure(self, more=""):
        self.write("pyflow.toml", f"[limits]\nspawn_rate = 1000\n{more}")

    def entries(self):
        return sorted((self.root / ".pyflow/cache").rglob("*.json"))

    def clone(self, name):
        """A clone of what is committed, with a copy of the cache, as CI would have."""
        other = Nightly(self.root.parent / name)
        other.git("clone", "-q", str(self.root), ".")
        shutil.copytree(self.root / ".pyflow/cache", other.root / ".pyflow/cache")
        return other


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(reader.install(tmp_path / "site"))
    _registry._types.cache_clear()
    project = Nightly(tmp_path / "a projéct")
    project.flow(EACH)
    project.configure()
    project.write(".gitignore", "build/\n*.log\n")
    project.write("a.py", "a = 1\n")
    project.write("src/b.py", "needle = 2\n")
    project.write("src/c.py", "hay = 3\n")
    project.commit()
    yield project
    reader.meanwhile.clear()
    _registry._types.cache_clear()
