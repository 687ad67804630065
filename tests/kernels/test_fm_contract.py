"""Both backends of factorization machines keep the contract."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from coresift.kernels import fm
from coresift.kernels.fm import Design, Embeddings, Objective, Priors, padded_width
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import Batch, Steps, Sums, Users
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
    ("factors", "n_ratings", "sizes"), [(3, 40, (6, 5, 3)), (18, 7, (6, 5, 3)), (2, 1300, (1100, 2, 3))]
)
def test_a_sweep_draws_each_parameter_given_all_the_others(hardware, factors, n_ratings, sizes, monkeypatch):
    monkeypatch.setattr("coresift.kernels.fm.cuda.sampling.PRODUCTS_PER_WAIT", 2**15 if factors == 3 else 2**39)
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


@pytest.mark.parametrize(
    ("factors", "binary", "history_value", "rate"),
    [(3, False, 0.7, 0.05), (3, True, 0.0, 50.0), (33, False, 0.7, 50.0)],
)
def test_a_pass_of_sgd_follows_the_numerical_gradient(hardware, factors, binary, history_value, rate):
    """Rows 2 to 5 are users, 6 to 8 items, and the last two contexts. The first three features are the history's."""
    rng, counts, width, scale = np.random.default_rng(0), [9, 0, 1, 17], padded_width(factors + 1), 2.0**20
    blocks = [np.zeros((0, 3)), *(rng.normal(size=(n, 2)) * (rng.random((n, 2)) < 0.8) for n in (6, 3, 2))]
    features = scipy.linalg.block_diag(*blocks).astype(np.float32)
    pairs = np.array([(item, context) for item in (6, 7, 8) for context in (9, 10)], np.uint32)
    columns, values = rng.integers(6, size=sum(counts), dtype=np.uint32), rng.integers(4, size=sum(counts))
    ratings = CSR(np.cumsum([0, *counts]), columns, values.astype(np.float32))
    masks = np.array([np.arange(width) < factors, np.arange(width) == factors], np.float32)
    is_live, damping = masks.sum(axis=0), rng.random(9, np.float32)
    own, shared = ((rng.normal(0, width**-0.5, (n, width)) * is_live).astype(np.float32) for n in (4, 9))
    table = rng.random((3, width), np.float32) * is_live * np.float32([[0.01], [0.01], [1]])
    steps, order = Steps(rate, 30.0, False, STREAM, first_key=2, key_stride=1), np.array([2, 0, 3, 1])

    upload = hardware.upload
    objective = Objective(csr(features), pairs, damping, masks, factors, history_value, -6, 1.0, 0.5, 0.25, binary, 3.0)
    batch = Batch(ratings.mapped(upload), upload(np.arange(4)), upload(order), sum(counts))
    users = Users(upload(np.hstack([own, own])), hardware.allocate(4, np.float32), upload(table))
    sums = Sums(hardware.zeros(shared.size, np.uint32), scale)
    arguments = objective.mapped(upload), batch, users, upload(shared), sums, steps, ONE_THREAD
    fm.get_backend(hardware).descend(hardware, *arguments)

    expected, weights, table = (array[:, : factors + 1].astype(float) for array in (own, shared, table))
    embedded, gradients, losses = np.zeros(expected.shape), np.zeros(weights.shape), np.zeros(4)
    for row, user in enumerate(order):
        entries = slice(*ratings.offsets[row : row + 2])
        history = pairs[columns[entries], 0].astype(int) - 6, history_value / max(counts[row], 1) ** 0.5
        x, stacked = (
            np.append(features[2 + user], [history[1]] * counts[row]),
            np.vstack([weights, weights[history[0]]]),
        )
        embedded[user] = *(x @ stacked[:, :-1]), *oracle.predict(x[None], stacked[:, :-1], stacked[:, -1])
        if counts[row]:
            x, targets = features[2 + user] + features[pairs[columns[entries]]].sum(axis=1), (values[entries] - 1) / 2
            given = x, history, targets, weights, 0.25, binary, table, steps
            losses[user], gradient = oracle.pass_of_a_user(expected[user], *given)
            gradients += gradient * damping[:, None]
    found = hardware.download(users.values).reshape(4, 2, width)
    np.testing.assert_allclose(found[..., : factors + 1], np.stack([expected, embedded], axis=1), atol=1e-4)
    np.testing.assert_allclose(hardware.download(users.losses), losses, rtol=1e-4)
    found_sums = hardware.download(sums.copies).view(np.int32).reshape(shared.shape) / scale
    np.testing.assert_allclose(found_sums, np.pad(gradients, [(0, 0), (0, width - factors - 1)]), atol=1e-3)
