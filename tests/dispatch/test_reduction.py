import itertools

from hypothesis import given
from hypothesis import strategies as st

from coresift.dispatch.reduction import reduce, spans


@given(st.integers(0, 6), st.lists(st.floats(0, 1), max_size=5))
def test_a_reduction_adds_in_the_same_pairs_however_it_is_cut(levels, shares):
    def pairwise(first, last):
        return (
            f"{first} "
            if last - first == 1
            else pairwise(first, (first + last) // 2) + pairwise((first + last) // 2, last)
        )

    cuts = sorted([0, 2**levels, *(int(share * 2**levels) for share in shares)])
    pieces = [span for first, last in itertools.pairwise(cuts) for span in spans(first, last)]
    assert all(first % (last - first) == 0 and (last - first).bit_count() == 1 for first, last in pieces)
    assert reduce({span: pairwise(*span) for span in pieces}) == pairwise(0, 2**levels)
