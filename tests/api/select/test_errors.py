"""Errors that the command line passes on say in fields which option or row is at fault."""

import numpy as np
import pytest

import coresift as cs
from coresift.data.errors import InputError

ROWS = np.arange(8.0).reshape(4, 2)


def maximize(*args, **options):
    return cs.maximize(cs.FacilityLocation(ROWS), *args, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: maximize(4, selected=[0]), "<k> is 4, but there are only 3 candidates left"),
        (lambda: maximize(2, groups=[0] * 4), "<groups> and <quotas> must be given together"),
        (lambda: maximize(2, budget=1), "<costs> and <budget> must be given together"),
        (lambda: maximize(2, groups=[0] * 4, quotas=1), "<quotas> cannot be met"),
        (lambda: maximize(2, parts=2), "<parts> is for <method='coreset'>, not 'greedy'"),
        (lambda: maximize(2, method="coreset", parts=9), "<parts> is 9"),
        (lambda: maximize(1, ids=list("abcd"), selected=["e"]), "<selected> has 'e'"),
        (lambda: cs.diversify(ROWS, 5), "<k> is 5"),
        (lambda: cs.diversify(ROWS, 2, relevance=[1] * 4), "<relevance> is for <objective='max_sum'>"),
        (lambda: cs.diversify(ROWS, 2, parts=2), "<parts> is for <method='coreset'>"),
        (lambda: cs.diversify(ROWS, 2, effort=10**11), "<effort> must be at most"),
        (lambda: cs.diversify(ROWS, 2, metric="precomputed"), "X must be square for <metric='precomputed'>"),
    ],
)
def test_an_error_names_its_options(call, message):
    with pytest.raises(InputError) as caught:
        call()
    assert caught.value.message("<{}>".format).startswith(message)


def test_an_error_about_a_set_has_its_row():
    with pytest.raises(InputError, match="sets has 2 in row 1") as caught:
        cs.Coverage(np.array([[0, 1], [1, 2]]))
    assert caught.value.row == 1
