"""How a name finds a run."""

import pytest

from pyflow._store.places import find_run
from pyflow.errors import UsageError
from tests.store.journals import age, write_run


def test_a_run_is_found_by_id_by_a_unique_start_or_by_folder(project):
    one, other = write_run(project.root, "abc"), write_run(project.root, "abcd-2")
    assert [find_run(project.root, name) for name in ("abc", "abcd", one)] == [one, other, one]


@pytest.mark.parametrize(
    ("name", "cause"), [("a", "any of these runs: a1, a2"), ("b", "no run 'b'"), ("", "no run ''")]
)
def test_a_name_that_fits_several_runs_or_none_is_refused(project, name, cause):
    for id in ("a1", "a2"):
        write_run(project.root, id)
    with pytest.raises(UsageError, match=cause):
        find_run(project.root, name)


def test_the_latest_is_the_real_run_that_was_last_at_work(project):
    resumed = age(write_run(project.root, "1-resumed"), 10)
    age(write_run(project.root, "2-idle"), 20)
    write_run(project.root, "3-dry", dry_run=True)
    assert find_run(project.root, None) == resumed
