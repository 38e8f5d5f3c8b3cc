import re
from itertools import combinations

import numpy as np
import pytest

from privguard import InputError
from privguard.updates.split import divide, draw

PEOPLE = np.unique(np.random.default_rng(0).integers(900, size=3000), return_inverse=True)[1]


@pytest.mark.parametrize("own_base", [False, True])
def test_no_person_is_on_two_sides(own_base):
    split = divide(PEOPLE, 100, None, own_base, 4, 10, seed=0)
    parts = [split.aside, split.target.base, split.target.pool, split.held.pool, split.attacker]
    assert sorted(np.concatenate(parts)) == list(range(3000))
    assert not any(set(PEOPLE[a]) & set(PEOPLE[b]) for a, b in combinations(parts, 2))
    assert (len(split.target.base) == 0) == own_base
    for side in split.shadows:
        assert not set(PEOPLE[side.base]) & set(PEOPLE[side.pool])
        assert {*side.base, *side.pool} == set(split.attacker)


def test_non_members_have_no_twin_in_their_update():
    drawn = draw(np.arange(200), PEOPLE[:200] % 40, 100, 12, np.random.default_rng(0))
    for rows, suspects, member in zip(drawn.rows, drawn.suspects, drawn.member, strict=True):
        assert len(set(rows)) == 12
        assert np.array_equal(np.isin(PEOPLE[suspects] % 40, PEOPLE[rows] % 40), member)


@pytest.mark.parametrize("records, size, words", [(120, 1, "Too few records"), (1000, 200, "larger than the pool")])
def test_the_records_asked_for_are_enough(records, size, words):
    with pytest.raises(InputError, match=words) as refusal:
        divide(np.arange(records), 100, None, False, 4, size, 0)
    needed = int(re.search(r"(?:at least|about) ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert len(divide(np.arange(needed), 100, None, False, 4, size, 0).held.pool) >= size
    with pytest.raises(InputError):
        divide(np.arange(needed * 9 // 10), 100, None, False, 4, size, 0)


def test_only_its_answers_tell_a_suspect_from_a_member():
    drawn = draw(np.arange(150), np.arange(150), 200, 50, np.random.default_rng(0), non_members=50)
    assert all(len(set(suspects)) == 100 for suspects in drawn.suspects)
    assert drawn.member.mean() == 0.5
