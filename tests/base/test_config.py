import random
from pathlib import Path

import pytest

from pyflow import Limits, UsageError
from pyflow._base.config import find_project, load_config, parse_duration
from pyflow.vendors import _registry


def test_the_project_is_the_nearest_folder_with_a_config_or_a_repository(project):
    deep = project.write("a/b/c/file", "").parent
    project.commit()
    assert find_project(deep) == project.root
    project.write("a/pyflow.toml", "")
    assert find_project(deep) == project.root / "a"


async def test_flags_beat_the_project_which_beats_the_user(project):
    user = Path.home() / ".pyflow" / "config.toml"
    user.parent.mkdir()
    user.write_text("vendor = 'qwen'\n[limits]\nparallel = 1\nmax_agents = 2\nmax_tokens = 3")
    project.write("pyflow.toml", "[limits]\nmax_agents = 20\nmax_tokens = 30")
    report = await project.run("async def main(): await agent('q')", limits=Limits(max_tokens=300))
    limits = report._run.last.limits
    assert (limits["parallel"], limits["max_agents"], limits["max_tokens"]) == (1, 20, 300)
    assert report.records[0].vendor == "qwen"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_config_reads_alike_however_it_was_saved(project, encoding):
    (project.root / "pyflow.toml").write_bytes("[roles.r]\r\nsystem = 'é'\r\n".encode(encoding))
    assert load_config(project.root).roles["r"].system == "é"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("vendr = 'x'", "did you mean 'vendor'"),
        ("max_agents = 5", r"belongs under \[limits\]"),
        ("[limits]\nvendor = 'x'", "belongs above the first"),
        ("vendor = ", "not valid TOML"),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("[limits]\nparallel = 0", "limits.parallel"),
        ("[limits]\nmax_cost = nan", "limits.max_cost"),
        ("allow = ['\"']", "the grant"),
        ("[vendors.mine]\ncommand = ['x']", "needs a type"),
        ("[vendors.claude]\nslot = 1", "unknown key slot"),
    ],
)
async def test_a_bad_config_names_its_cause(project, config, cause):
    project.write("pyflow.toml", config)
    with pytest.raises(UsageError, match=cause):
        await project.run("async def main(): pass")


def test_detection_prefers_an_agent_to_a_key(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert _registry.detect({}) == "openai"
    project.write("bin/codex-acp", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"))
    assert _registry.detect({}) == "codex"


def test_a_duration_is_parsed_or_refused():
    assert [*map(parse_duration, ["90", "1h30m", "14d", "1.5 s", "250ms"])] == [
        90,
        5400,
        1209600,
        1.5,
        0.25,
    ]
    rng, parsed = random.Random(0), 0
    for _ in range(5000):
        text = "".join(rng.choices("0123.smhdw -e٣", k=rng.randint(0, 6))) * rng.choice(
            [1, 1, 9999]
        )
        try:
            parsed += parse_duration(text) >= 0
        except ValueError as error:
            assert "not a duration" in str(error)
    assert parsed > 100
