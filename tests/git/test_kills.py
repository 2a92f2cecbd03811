"""A few of the kills that `make soak` makes 200 of."""

import pytest

from tests.git.kills import kill_and_resume


@pytest.mark.slow
def test_one_resume_ends_as_if_there_had_been_no_kill(
    project, tmp_path, tmp_path_factory, monkeypatch
):
    kills = {"update": 2, "check": 1, "merge": 2}
    monkeypatch.setenv("PYFLOW_HOME", str(tmp_path / "home"))
    assert kill_and_resume(project, tmp_path_factory.mktemp("saved"), kills) == kills
