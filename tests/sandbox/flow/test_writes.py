import random

from pyflow._sandbox.flow.causality.writes import NO_WRITES, digest, only, union


def test_the_digest_depends_on_the_members_alone():
    rng = random.Random(1)
    sets = [(frozenset(), NO_WRITES)]
    for step in range(3000):
        (ours, tree), (theirs, other) = rng.choice(sets[-50:]), rng.choice(sets)
        if rng.random() < 0.6:
            theirs, other = {str(step % 700)}, only(str(step % 700))
        sets.append((ours | theirs, union(tree, other)))
    for members, tree in sets:
        assert digest(tree) == (f"{sum(map(only, members)):x}" if members else "")


def test_knowing_a_common_subset_changes_no_union():
    base = NO_WRITES
    for n in range(300):
        base = union(base, only(f"base {n}"))
    plain = hinted = base
    for n in range(300):
        child = union(union(base, only(f"child {n}")), only(f"shared {n % 7}"))
        plain, hinted = union(plain, child), union(hinted, child, base)
    assert plain == hinted != base
