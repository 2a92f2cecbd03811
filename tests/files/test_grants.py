"""What a run's grants let a flow pass on to its agents and commands."""

import itertools
import pickle
import random

import pytest

from pyflow._files.grants import CommandPattern, Grants
from pyflow.errors import NotAllowed, UsageError


def missing(check, *args):
    try:
        check(*args)
    except NotAllowed as error:
        assert pickle.loads(pickle.dumps(error)).grant == error.grant
        return error.grant
    return None


@pytest.mark.parametrize(
    ("held", "asked", "covered"),
    [
        ("pytest *", "pytest *", True),
        ("pytest *", "pytest -q tests/*", True),
        ("*", "make *", True),
        ("pytest tests/*", "pytest tests/unit/*.py", True),
        ("pytest", "pytest *", False),
        ("git diff *", "git *", False),
        ("git d* *", "git * *", False),
        ("make ?", "make '*' ", False),
        ("make ? x", "make * x", False),
        ("read:*", "cat *", False),
    ],
)
def test_a_call_allows_no_more_than_the_run_holds(held, asked, covered):
    assert missing(Grants([held]).check_allow, asked) == (None if covered else asked)


def test_a_pattern_that_is_covered_matches_no_command_that_the_grant_does_not():
    rng, covered = random.Random(0), 0
    globs = ["a", "b", "ab", "*", "a*", "?", "[ab]", "*b", "a?"]
    words = ["a", "b", "ab", "bb", "?", "[ab]"]
    commands = [argv for n in (1, 2, 3) for argv in itertools.product(words, repeat=n)]
    for _ in range(1000):
        held, asked = (
            CommandPattern(" ".join(rng.choices(globs, k=rng.randint(1, 3)))) for _ in "12"
        )
        if held.covers(asked):
            covered += 1
            assert all(held.matches(argv) for argv in commands if asked.matches(argv))
    assert covered > 50


def test_the_web_and_variables_need_grants_of_their_own():
    any_command, grants = Grants(["*"]), Grants(["web", "env:PATH", "env:GIT_*"])
    assert missing(any_command.check_web) == "web" and missing(grants.check_web) is None
    for name in ("PATH", "LD_PRELOAD", "GIT_DIR", "PYTHONPATH", "NODE_OPTIONS", "npm_config_x"):
        assert missing(any_command.check_variable, name) == f"env:{name}"
        assert bool(missing(grants.check_variable, name)) == (name not in ("PATH", "GIT_DIR"))
    for name in ("CI", "RUST_LOG", "DATABASE_URL", "GH_TOKEN"):
        assert missing(any_command.check_variable, name) is None


def test_a_refusal_carries_the_grant_that_is_missing():
    assert missing(Grants([]).check_command, ["git", "diff", "main"]) == "git diff *"
    assert missing(Grants([]).check_ignored_file, ".env") == "read:.env"


@pytest.mark.parametrize("grant", ["env:", "env:A=1", "env:A B"])
def test_a_grant_names_one_variable(grant):
    with pytest.raises(UsageError, match="name one variable"):
        Grants([grant])
