import pytest

import coresift as cs


@pytest.fixture(params=[cs.ImplicitALS, cs.ExplicitALS])
def kind(request):
    return request.param
