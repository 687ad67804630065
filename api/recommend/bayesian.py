"""`BayesianMF`: probabilistic matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih, ICML 2008).

`gibbs` has the chain, `training` runs it as it runs ALS, and `posterior` holds the draws that are kept.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data.errors import InputError, Option
from coresift.data.partitions.streaming import is_on_disk
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, flag, positive_integer, using
from coresift.kernels import disk
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_scorer import RatingScale
from coresift.recommend.gibbs import Chain, sampled_equations
from coresift.recommend.id_table import IdTable, Lookup
from coresift.recommend.model_file import Archive
from coresift.recommend.parts import checked_parts
from coresift.recommend.posterior import Collector, Draws, Posterior, drawn_rows, variances
from coresift.recommend.rating_model import RatingModel, mean_and_deviation
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.spilled import new_factors
from coresift.recommend.training import Traffic, iterate, open_rows
from coresift.recommend.worker_history import history_of
from coresift.recommend.worker_matrix import range_of, scan

if TYPE_CHECKING:
    from distributed import Client

MAX_KEPT_FACTORS = 2**14  # of all draws together: a row of 64 KiB
START_DEVIATION = 0.1  # of both sides' random first rows. The first priors are drawn from these
BURN_IN_SHARE = 0.25  # of the iterations, by default


def _kept_iterations(burn_in: int, sampled: int, samples: int) -> list[int]:
    """Space `samples` evenly over the `sampled` iterations after the burn-in. The last one is kept."""
    count = min(samples, sampled)
    return [burn_in + sampled * number // count for number in range(1, count + 1)]


def _random_side(rows: CSR, equations: NormalEquations, rng: np.random.Generator) -> Side:
    start, counts = new_factors(rows, equations.columns), rows.counts
    for piece in disk.row_pieces(start):
        start[piece] = rng.standard_normal(start[piece].shape, np.float32) * np.float32(START_DEVIATION)
        start[piece] *= counts[piece, None] > 0
        start[piece, equations.pinned] = 1
    return Side(rows, equations, start)


class BayesianMF(RatingModel):
    """Predicts ratings as `ExplicitALS` does, averaged over draws from the posterior, and says how sure it is.

    It learns its priors and the ratings' noise, so it has no penalty to tune. The model holds
    ``samples × (factors + 1)`` numbers for each user and item, and a list takes as long as with that many factors.

    Parameters
    ----------
    factors : int, default 10
    iterations : int, default 200
        Of Gibbs sampling, the burn-in included. Each costs a little more than one of `ExplicitALS`.
    random_state : int, numpy.random.Generator or None, default 0
    samples : int, default 50
        The most draws to keep, evenly spaced after the burn-in. ``samples × factors`` may be up to 16,384.
    burn_in : int, optional
        The first iterations, of which no draw is kept. By default, a quarter of them.
    ranking : {"choice", "rating"}, default "choice"
        As in `ExplicitALS`.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    global_mean, user_biases, item_biases, user_factors, item_factors, rating_range
        As in `ExplicitALS`. The factors of all draws lie side by side, scaled so that an inner product averages them.
    noise_deviation : float
        The standard deviation of a rating about its true mean, in the ratings' unit.
    traffic : Traffic
        As in `ImplicitALS`.

    Examples
    --------
    >>> import coresift as cs
    >>> stars = cs.Ratings.from_arrays(["ann", "ann", "bo", "bo"], ["tea", "jam", "tea", "pie"], [5, 2, 4, 1])
    >>> model = cs.BayesianMF(2).fit(stars)
    >>> model.predict("ann", "tea") > model.predict("ann", "jam")
    True
    >>> model.spread("ann", "tea") < model.spread("ann", "pie")
    True
    """

    samples: int
    burn_in: int | None

    traffic = Traffic(0, 0)
    _max_factors = MAX_KEPT_FACTORS
    _against_divergence = "lower", "factors"
    _posterior: Posterior

    def __init__(
        self,
        factors: int = 10,
        iterations: int = 200,
        random_state: Seed = 0,
        *,
        samples: int = 50,
        burn_in: int | None = None,
        ranking: str = "choice",
    ) -> None:
        super().__init__(
            factors=factors,
            iterations=iterations,
            random_state=random_state,
            samples=samples,
            burn_in=burn_in,
            ranking=ranking,
        )

    def _checked_options(self) -> dict[str, Any]:
        options = super()._checked_options()
        samples = positive_integer(self.samples, "samples")
        if (kept := samples * options["factors"]) > MAX_KEPT_FACTORS:
            problem = f" must be at most {MAX_KEPT_FACTORS:,}, not {kept:,}"
            raise InputError(Option("samples"), " × ", Option("factors"), problem)
        burn_in = None if self.burn_in is None else positive_integer(self.burn_in, "burn_in")
        if burn_in and 0 < options["iterations"] <= burn_in:
            raise InputError(Option("burn_in"), " must be below ", Option("iterations"), f", not {burn_in:,}")
        return options | {"samples": samples, "burn_in": burn_in}

    def fit(
        self,
        r: Any,
        show_progress: bool | None = None,
        *,
        parts: int | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Draw from the posterior, and return the model. The arguments are as in `ExplicitALS.fit`."""
        settings = self._begin_fit(show_progress, device, client)
        parts = checked_parts(parts)
        with self._ratings_for_fit(r, settings) as ratings, using(settings):
            self._sample(ratings, settings, parts)
        return self

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        self._sample(ratings, settings)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """The chain goes on from its last draw, with a shorter burn-in, unless the number of factors has changed."""
        self._sample(ratings, settings, warm=self._posterior.factors == self.factors)

    def _sample(self, ratings: RatingsBase, settings: Settings, parts: int | None = None, warm: bool = False) -> None:
        factors, iterations = int(self.factors), int(self.iterations)
        burn_in = int(BURN_IN_SHARE * iterations if self.burn_in is None else self.burn_in)
        warm_burn_in = burn_in * self._warm_iterations(ratings) // iterations if warm else burn_in
        kept = _kept_iterations(warm_burn_in, iterations - burn_in, int(self.samples))
        like_ours = NormalEquations(factors, implicit=False, cg_steps=0, shift=0, scale=1, ridge=0)
        with open_rows(ratings, like_ours, kept[-1], settings) as rows:
            draws = self._room_for_draws(rows, len(kept), settings)
            settings = settings.beside(sum(own.nbytes for side in draws for own in side if not disk.is_mapped(own)))
            mean, deviation = scan(rows[USERS], mean_and_deviation)
            sides, chain = self._start_chain(rows, mean, deviation, warm)
            collector = Collector(draws, (rows[USERS].counts, rows[ITEMS].counts))
            with contextlib.closing(iterate(sides, kept[-1], kept, False, parts, settings, chain)) as loop:
                for stop in loop:
                    assert stop.hyperparameters
                    collector.add(stop.factors, stop.hyperparameters)
            posterior, offset = collector.finish()
            scale = RatingScale(mean + offset * deviation, deviation, *range_of(rows[USERS]))
            self._adopt_factors(ratings, rows, (draws[USERS].rows, draws[ITEMS].rows), history_of(rows[USERS]))
            self._posterior, self._scale, self.traffic = posterior, scale, stop.traffic

    def _room_for_draws(self, rows: tuple[CSR, CSR], count: int, settings: Settings) -> tuple[Draws, Draws]:
        width, n_rows = count * int(self.factors) + self._extra_columns, rows[USERS].n + rows[ITEMS].n
        if not is_on_disk(rows[USERS]):
            purpose = f"keeping {count:,} samples of {self.factors:,} factors for {n_rows:,} users and items"
            settings.require(4 * n_rows * (width + count), purpose)
        users, items = (Draws(new_factors(own, width), new_factors(own, count)) for own in rows)
        return users, items

    def _start_chain(
        self, rows: tuple[CSR, CSR], mean: float, deviation: float, warm: bool
    ) -> tuple[tuple[Side, Side], Chain]:
        rng = self._generator()
        users, items = (
            _random_side(own, sampled_equations(axis, int(self.factors), mean, deviation), rng)
            for axis, own in enumerate(rows)
        )
        for axis, side in enumerate((users, items) if warm else ()):
            table, biases = self._table(axis), self._posterior.biases(axis)
            rated = np.flatnonzero(table.counts[: len(biases)])
            np.asarray(side.start)[rated] = Draws(table.float32, biases).get(axis, rated, self._posterior.n_draws - 1)
        n_users, n_items = (int(np.count_nonzero(own.counts)) for own in rows)
        equations = users.equations, items.equations
        return (users, items), Chain(int(rng.integers(2**63)), equations, (n_users, n_items), len(rows[USERS].values))

    @property
    def noise_deviation(self) -> float:
        self._table(USERS)  # raises before a fit
        return self._scale.deviation * math.sqrt(np.mean(self._posterior.noise_deviations**2))

    def spread(self, users: Any, items: Any, *, noise: bool = False) -> Any:
        """Return how unsure each of `predict`'s ratings is, as a standard deviation over the posterior.

        It is not clipped to `rating_range`. A user or item without ratings varies as all those with ratings do.

        Parameters
        ----------
        users, items
            As in `predict`.
        noise : bool, default False
            Whether to add `noise_deviation`. The spread is then that of the rating that will be given, about the
            prediction: nine ratings in ten should lie within 1.645 times it.
        """
        noise = flag(noise, "noise")

        def of_pairs(*pairs: I64Array) -> F64Array:
            own = variances(self._posterior, (self._table(USERS), self._table(ITEMS)), list(pairs))
            return np.asarray(np.sqrt(own * self._scale.deviation**2 + noise * self.noise_deviation**2))

        return self._for_pairs(users, items, of_pairs)

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        """Those of the model's whole rows, which tell their layout. Each draw is solved by itself."""
        self._check_in_range(ratings)
        factors = self._table(1 - axis).width - self._extra_columns
        return sampled_equations(axis, factors, self._scale.mean, self._scale.deviation)

    def _drawn_rows(self, axis: int, ratings: CSR, rng: np.random.Generator | None, settings: Settings) -> Draws:
        self._check_in_range(ratings)
        return drawn_rows(self._posterior, axis, ratings, self._table(1 - axis), self._scale, rng, settings)

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        return self._drawn_rows(axis, ratings, None, settings).rows

    def _solve_and_store(self, axis: int, lookup: Lookup, ratings: CSR) -> I64Array:
        """Rows that stay in the model are drawn, so that they have their spread."""
        table = self._table(axis)
        rng = np.random.default_rng([int(self._generator().integers(2**63)), axis, len(table)])
        drawn = self._drawn_rows(axis, ratings, rng, self._settings())
        indices = table.store(lookup, drawn.rows, self._equations_for(axis, ratings).pinned)
        self._posterior = self._posterior.with_biases(axis, indices, drawn.biases)
        return indices

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, learned = super()._learned()
        return fields, learned | {f"drawn_{name}": array for name, array in self._posterior._asdict().items()}

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        self._posterior = Posterior.restore(archive, self._table(ITEMS).width)
