"""Both backends of factorization machines keep the contract."""

import numpy as np
import pytest
import scipy.sparse

from coresift.kernels import fm
from coresift.kernels.fm import Design, Embeddings, Priors, padded_width
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import CSR
from tests import machines as oracle

STREAM = np.uint64(12345)


def csr(dense):
    matrix = scipy.sparse.csr_array(dense)
    return CSR(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float32))


def random_design(factors, n_ratings=40, sizes=(6, 5, 3), binary=False):
    """Each block has ids, of which the first has no rating, and a field of three features that overlap."""
    rng = np.random.default_rng(factors)
    blocks = [np.hstack([np.eye(n)[:, :6], rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.7)]) for n in sizes]
    features = scipy.sparse.block_diag(blocks).toarray().astype(np.float32)
    block_rows = np.cumsum([0, *sizes])
    rows = np.column_stack([rng.integers(1, n, size=n_ratings) for n in sizes]) + block_rows[:-1]
    rows[0, 0] = 0 if sizes[0] > 6 else rows[0, 0]
    fields = np.cumsum([0, *(size for n in sizes for size in (min(n, 6), 3))])
    targets = rng.normal(size=n_ratings).astype(np.float32)
    cases = rows.astype(np.uint32), np.sign(targets) if binary else targets, binary, 0.25
    design = Design(csr(features), block_rows, np.arange(0, 7, 2), fields, *cases, factors)
    start = np.zeros((fields[-1], padded_width(factors)), np.float32)
    start[:, :factors] = rng.normal(0, 0.2, (fields[-1], factors))
    weights = rng.normal(0, 0.5, fields[-1]).astype(np.float32)
    return design, Embeddings(start, weights), features.astype(float), features[rows].sum(axis=1).astype(float)


def random_priors(factors):
    rng = np.random.default_rng(1)
    means, precisions = rng.normal(0, 0.1, (6, padded_width(factors) + 1)), rng.uniform(5, 9, (6, 1))
    means[:, factors:-1] = 0
    return Priors(means.astype(np.float32), (precisions + rng.random(means.shape)).astype(np.float32), 1.5)


def chain_of(hardware, design, start):
    return fm.get_backend(hardware).chain(hardware, design, start, ONE_THREAD)


@pytest.mark.parametrize(
    ("factors", "n_ratings", "sizes"), [(3, 40, (6, 5, 3)), (18, 7, (6, 5, 3)), (2, 2500, (1600, 2, 3))]
)
def test_a_sweep_draws_each_parameter_given_all_the_others(hardware, factors, n_ratings, sizes):
    design, start, features, x = random_design(factors, n_ratings, sizes)
    chain, priors = chain_of(hardware, design, start), random_priors(factors)
    v, w = start.factors[:, :factors].astype(float), start.biases.astype(float)
    bounds, targets = design.field_features, design.targets - 0.25
    by_feature = [np.repeat(own.astype(float), np.diff(bounds), axis=0) for own in priors[:2]]
    blocks = [range(*bounds[[2 * b, 2 * b + 2]]) for b in range(3)]
    chain.sweep(priors, STREAM, ONE_THREAD)
    oracle.gibbs_sweep(x, targets, v, w, blocks, *by_feature, 1.5, STREAM)

    found = chain.parameters()
    np.testing.assert_allclose(found.factors[:, :factors], v, atol=2e-4)
    np.testing.assert_allclose(found.biases, w, atol=2e-4)
    assert not found.factors[:, factors:].any()
    assert chain.squared_error(ONE_THREAD) == pytest.approx(((targets - oracle.predict(x, v, w)) ** 2).sum(), 1e-3)

    centred = np.column_stack(found).astype(float) - by_feature[0]
    expected = [np.add.reduceat(centred**power, bounds[:-1]) for power in (1, 2)]
    np.testing.assert_allclose(chain.moments(priors.means, ONE_THREAD), expected, atol=1e-9)

    chain.keep()
    chain.keep()
    sums, biases = chain.take_sums()
    np.testing.assert_array_equal(np.column_stack(sums), 2 * np.column_stack(found))
    np.testing.assert_allclose(biases, 2 * oracle.predict(features, v, w), atol=2e-3)
    assert not chain.take_sums()[1].any()


def test_binary_targets_are_drawn_from_truncated_normals(hardware):
    design, start, _, x = random_design(2, 4000, binary=True)
    start = start._replace(biases=2 * start.biases)
    chain = chain_of(hardware, design, start)
    means = 0.25 + oracle.predict(x, start.factors.astype(float), start.biases.astype(float))
    expected, variances = oracle.truncated_moments(means, design.targets)
    errors = []
    for stream in (1, 2):  # the second finds the signs in the first's targets
        chain.draw_targets(np.uint64(stream), ONE_THREAD)
        errors.append(chain.squared_error(ONE_THREAD))
    assert errors[0] != errors[1]
    np.testing.assert_allclose(errors, ((expected - means) ** 2 + variances).sum(), 0.03)
    assert set(design.targets) == {-1, 1}
