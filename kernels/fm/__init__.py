"""Factorization machines (Rendle, TIST 2012) in blocks (Rendle, VLDB 2013): the contract that `cpu` and `cuda` keep.

Feature j has a weight wⱼ and factors vⱼ. A rating with the features x is predicted as

    Σ xⱼ wⱼ + Σ_{j<l} xⱼ xₗ vⱼ·vₗ

Its features are those of three *rows*, one in each *block*: its user's, its item's and its context's. A row is stored
once, and acts only through its *embedding*, the factors q = Σ x v and the bias b = Σ x w + (|q|² − Σ x² |v|²) / 2:

    b₁ + b₂ + b₃ + q₁·q₂ + q₁·q₃ + q₂·q₃

A *field* is a run of features that share a prior, such as the users' ids or an item's tags.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.sgd import Array, Batch, Steps, Sums, Users
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array

STRIP = 16  # factors that are handled together: a cache line, or half a warp
BLOCKS = 3


def padded_width(factors: int) -> int:
    return -(-factors // STRIP) * STRIP


class Embeddings(NamedTuple):
    """Factors and a bias for each row; or the factors and the weight of each feature."""

    factors: F32Array
    """Padded with zeros to whole strips."""
    biases: F32Array

    def mapped(self, function: Callable[[Any], Any]) -> "Embeddings":
        return Embeddings(function(self.factors), function(self.biases))


class Design(NamedTuple):
    """What a machine is fitted on. The rows of all blocks are numbered together, and so are their features."""

    features: CSR
    """Those of each row, as float32. No row has a feature twice, and no feature is in two blocks."""
    block_rows: I64Array
    """Where each block's rows begin, and where the last one's end. `block_fields` and `field_features` are alike."""
    block_fields: I64Array
    field_features: I64Array
    rating_rows: U32Array
    """For each rating, its row in each block."""
    targets: F32Array
    """Standardised ratings; or, if `binary`, 1 for yes and −1 for no."""
    binary: bool
    intercept: float
    """Added to every prediction."""
    factors: int

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.rating_rows.nbytes + self.targets.nbytes


class Priors(NamedTuple):
    """The normal distribution of each field's parameters. A row has the padded factors, and then the weight."""

    means: F32Array
    """0 in the padding."""
    precisions: F32Array
    noise_precision: float


class Chain(Protocol):
    """The state of a Gibbs sampler on one device: a sample of all parameters. Its results are on the host.

    A `stream` is one of `kernels.draws`.
    """

    def squared_error(self, thread_pool: ThreadPool) -> float:
        """Return the sum over all ratings."""
        ...

    def draw_targets(self, stream: np.uint64, thread_pool: ThreadPool) -> None:
        """Replace each binary target by a normal draw about its prediction, on its side of 0 (Albert and Chib 1993).

        Rating n has the stream ``random_bits(stream, n)``. Its attempt a takes the draws 2a and 2a + 1: a normal one
        if the prediction is on the right side, and otherwise two uniform ones for Robert's exponential proposal.
        """
        ...

    def moments(self, means: F32Array, thread_pool: ThreadPool) -> F64Array:
        """Return two arrays like `Priors.means`: the sums of the parameters less these, and of those squared."""
        ...

    def sweep(self, priors: Priors, stream: np.uint64, thread_pool: ThreadPool) -> None:
        """Draw every parameter from its distribution given all the others.

        The order is by block, by strip, and by feature. A feature draws its weight, and then the strip's factors. In
        strip s, feature j takes the normal draws of ``random_bits(stream, j)`` from s × (STRIP + 1) on, the weight's
        last. A feature that no rating has is set to its prior's mean.
        """
        ...

    def keep(self) -> None:
        """Add the parameters, and the rows' biases, to running sums."""
        ...

    def take_sums(self) -> tuple[Embeddings, F32Array]:
        """Return those sums, and start them anew."""
        ...

    def parameters(self) -> Embeddings: ...


class Objective(NamedTuple):
    """What SGD minimises: half the squared error of (value − shift) × scale, or if `binary` the logistic loss.

    It follows the schedule of `kernels.sgd`. A row of weights has a feature's factors, and then its weight. A user's id
    is its own, and all other features are shared. Its arrays are on the device.
    """

    features: CSR
    """The shared features of each user, and after those of each item and of each context."""
    pairs: Array
    """uint32. For each column of the ratings, the row of `features` of its item, and that of its context."""
    damping: Array
    """A factor for each feature's gradients, so that their sum fits even if all ratings have the feature."""
    masks: Array
    """Two rows of weights: one that is 1 for the factors, and one that is 1 for the weight."""
    factors: int
    history_value: float
    """Unless it is 0, each of a user's n entries gives the user a feature, whose value is this over √n."""
    history_offset: int
    """That feature, less the row of the entry's item."""
    shift: float
    scale: float
    intercept: float
    binary: bool
    features_per_entry: float
    """Only for estimates of time."""

    @property
    def nbytes(self) -> int:
        return int(self.features.nbytes + self.pairs.nbytes + self.damping.nbytes)

    def mapped(self, function: Callable[[Any], Any]) -> "Objective":
        arrays = {name: function(getattr(self, name)) for name in ("pairs", "damping", "masks")}
        return self._replace(features=self.features.mapped(function), **arrays)


class Backend(Protocol):
    """The functions of the modules `cpu` and `cuda`."""

    def chain(self, hardware: Hardware, design: Design, start: Embeddings, thread_pool: ThreadPool) -> Chain:
        """Begin a chain at these parameters. Neither they nor the design will change."""
        ...

    def descend(
        self,
        hardware: Hardware,
        objective: Objective,
        batch: Batch,
        users: Users,
        shared: Array,
        sums: Sums,
        steps: Steps,
        thread_pool: ThreadPool,
    ) -> None:
        """As `sgd.Backend.descend`. A step takes a `sgd.RUN` of entries, and user u has the row ``first_key + u``.

        It is shortened as for `sgd.SquaredError`, with twice the run's loss in place of its squared errors.

        The users are twice as wide as `shared`. Their second half gets the embedding of their shared features.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
