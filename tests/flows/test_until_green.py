import pytest

import pyflow
from pyflow.testing import FakeVendor

TEST = "sh test.sh"


@pytest.fixture
def run(project):
    project.write("answer.txt", "0")
    project.write("test.sh", 'echo "got $(cat answer.txt) in $$ms"; grep -qx 42 answer.txt')

    async def run(*guesses, allow=(TEST,), test=TEST, **args):
        """Each turn of the agent writes the next guess."""
        left = iter(guesses)
        vendor = FakeVendor(
            lambda _: f"Wrote {project.write('answer.txt', next(left)).read_text()}"
        )
        options = {"vendor": vendor, "project": project.root, "run_dir": project.run_dir}
        report = await pyflow.run(
            "until_green", args={"test": test, **args}, allow=allow, **options
        )
        return report, vendor.requests

    return run


async def test_each_round_sees_the_last_failure_until_there_is_none(run):
    report, (first, second) = await run("41", "42")
    assert (report.status, report.result) == ("ok", ["Wrote 41", "Wrote 42"])
    assert ("got 0" in first.prompt, "got 41" in second.prompt) == (True, True)
    assert (second.access, len(second.history)) == ("write", 1)


async def test_green_tests_cost_nothing(run, project):
    project.write("answer.txt", "42")
    report, requests = await run()
    assert (report.status, requests) == ("ok", [])


async def test_it_stops_when_only_the_timings_change(run):
    report, requests = await run(*"00000")
    assert (report.status, len(requests)) == ("failed", 2)
    assert "the fixes change nothing" in report.error.message


async def test_it_fails_at_its_bound_and_goes_on_from_there_with_a_higher_one(run):
    report, _ = await run("1", "2", max_rounds=2)
    assert "max_rounds is reached" in report.error.message
    report, requests = await run("42", max_rounds=3)
    assert (report.result, len(requests)) == (["Wrote 1", "Wrote 2", "Wrote 42"], 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"allow": []}, "--allow 'sh *'"), ({"test": "nope", "allow": ["nope"]}, "cannot run")],
)
async def test_nothing_is_spent_if_the_tests_cannot_be_run(run, options, words):
    report, requests = await run(**options)
    assert (report.status, requests) == ("failed", [])
    assert words in report.error.message


@pytest.mark.parametrize("name", ["until_green", "migrate"])
@pytest.mark.parametrize(("test", "words"), [("make && make test", "sh -c"), ("a 'b", "quotation")])
async def test_a_command_that_needs_a_shell_is_a_bad_argument(project, name, test, words):
    args = {"test": test} | ({"task": "Go.", "pattern": "*"} if name == "migrate" else {})
    with pytest.raises(pyflow.UsageError, match=words):
        await pyflow.run(name, args=args, project=project.root, dry_run=True)
