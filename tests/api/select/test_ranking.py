import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coresift.select.ranking import highest


@given(st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.5, np.inf]), max_size=70), st.integers(1, 70))
def test_highest_takes_the_first_of_equal_scores(scores, count):
    expected = sorted(sorted(range(len(scores)), key=lambda i: -scores[i])[:count])
    assert highest(np.array(scores), count).tolist() == expected
