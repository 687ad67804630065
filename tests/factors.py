"""Plain float64 oracles for ALS, and ratings to try them on."""

import numpy as np
import scipy.sparse
import scipy.stats


def random_ratings(users, items, density=0.15, seed=0, values=(1, 2, 3, 4, 5)):
    rng = np.random.default_rng(seed)
    present = (
        rng.random((users, items)) < density * rng.lognormal(0, 0.7, (users, 1)) * rng.lognormal(0, 0.7, items) / 1.6
    )
    return scipy.sparse.csr_matrix(
        (rng.choice(values, present.sum()).astype(np.float32), np.nonzero(present)), present.shape
    )


def implicit_equations(y, columns, values, alpha, ridge):
    """Hu, Koren and Volinsky's, over all items: no Gram matrix is taken out."""
    confidence, liked = np.ones(len(y)), np.zeros(len(y))
    confidence[columns], liked[columns] = np.abs(alpha * values.astype(float)), values > 0
    return (y.T * confidence) @ y + ridge * np.eye(y.shape[1]), y.T @ (confidence * liked)


def explicit_equations(factors, biases, ratings, ridge, bias_ridge):
    """The unknowns are the factors and then the bias. The arguments are those of the rated items."""
    y = np.column_stack([factors, np.ones(len(factors))])
    return y.T @ y + np.diag([ridge] * factors.shape[1] + [bias_ridge]), y.T @ (ratings - biases)


def posterior_draw(a, b, noise):
    """For standard normal noise, it has the mean a⁻¹ b and the covariance a⁻¹."""
    return np.linalg.solve(a, b) + np.linalg.solve(np.linalg.cholesky(a).T, noise)


def hard_thresholded(a, b, zeros):
    """The last unknown is the bias, which stays."""
    sizes = np.abs(np.linalg.solve(a, b)) * np.sqrt(np.diag(a))
    kept = np.append(np.argsort(sizes[:-1], kind="stable")[zeros:], len(b) - 1)
    x = np.zeros(len(b))
    x[kept] = np.linalg.solve(a[np.ix_(kept, kept)], b[kept])
    return x


def conjugate_gradient(a, b, x, steps):
    p = r = b - a @ x
    for _ in range(steps):
        if r @ r < 1e-20:
            break
        length = r @ r / (p @ a @ p)
        x, after = x + length * p, r - length * a @ p
        p, r = after + after @ after / (r @ r) * p, after
    return x


def implicit_loss(matrix, x, y, alpha, ridge):
    values, x, y = matrix.toarray().astype(float), x.astype(float), y.astype(float)
    confidence = np.where(values == 0, 1, np.abs(alpha * values))
    return (
        (confidence * ((values > 0) - x @ y.T) ** 2).sum() + ridge * ((x**2).sum() + (y**2).sum())
    ) / confidence.sum()


def top(scores, allowed, size):
    """Each row's best allowed columns and their float32 scores, the lower of equals first, padded."""
    scores = np.pad(np.where(allowed, scores, -np.inf).astype(np.float32), ((0, 0), (0, size)), constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :size]
    best = np.take_along_axis(scores, order, axis=1)
    return np.where(best > -np.inf, order, -1), best


def bayesian_mf(ratings, rated, factors, sweeps, rng):
    """Yield each sweep's scores for all pairs, and its noise's deviation: algorithm 3.3 of Salakhutdinov and Mnih.

    `ratings` are dense and standardised. A row has its factors and then its bias.
    """
    size = factors + 1
    rows = [rng.normal(0, 0.1, (n, size)) for n in ratings.shape]
    precision = 1.0
    for _ in range(sweeps):
        for axis, (values, mask) in enumerate([(ratings, rated), (ratings.T, rated.T)]):
            own, other, n = rows[axis], rows[1 - axis], len(values)
            mean = own.mean(axis=0)
            inverse_scale = np.eye(size) + n * np.cov(own.T, bias=True) + 2 * n / (2 + n) * np.outer(mean, mean)
            prior = scipy.stats.wishart.rvs(size + n, np.linalg.inv(inverse_scale), random_state=rng)
            centre = rng.multivariate_normal(n * mean / (2 + n), np.linalg.inv((2 + n) * prior))
            y = np.column_stack([other[:, :-1], np.ones(len(other))])
            covariances = np.linalg.inv(prior + precision * np.einsum("ij,jk,jl->ikl", mask, y, y))
            means = np.einsum(
                "ikl,il->ik", covariances, precision * (mask * (values - other[:, -1])) @ y + prior @ centre
            )
            rows[axis] = means + np.einsum("ikl,il->ik", np.linalg.cholesky(covariances), rng.normal(size=own.shape))
        scores = rows[0][:, :-1] @ rows[1][:, :-1].T + rows[0][:, -1:] + rows[1][:, -1]
        precision = rng.gamma(1 + rated.sum() / 2, 1 / (1 + ((ratings - scores)[rated] ** 2).sum() / 2))
        yield scores, precision**-0.5
