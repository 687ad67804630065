"""Sets the options of `ImplicitALS` from the users' and the items' numbers of ratings, without a search.

A penalty on both sides' factors is a threshold on singular values: a direction of the matrix of confidences that is
weaker than the geometric mean of the two ridges gets no factor. A random matrix with m entries in a row and n in a
column has singular values up to about √m + √n. So the penalty is set to a share of that level, which keeps out what
chance explains, and then spare factors cost only time.

The constants were fitted on validation splits of public and generated ratings, and of parts of those.
"""

import math

import numpy as np

from coresift.kernels.types import I64Array

FACTOR_COUNTS = (64, 128, 256, 512)  # few, so that growing data seldom changes them
FACTORS_PER_ROOT = 0.7  # at most, for each unit of the square root of the number of pairs
MAX_TOTAL_FACTORS = 2**26  # of all users and items, which is 256 MiB. Beyond it, each gets a lower count.

CONFIDENCE_AT_FULL_DENSITY = 2.0  # it grows as one over the square root of the density,
MAX_CONFIDENCE = 40.0  # up to this

NOISE_SHARE = 0.66  # of √m + √n, for users who have one rating each
NOISE_SHARE_EXPONENT = -0.2  # of the mean number of a user's ratings: the more are known, the less a fit is held back
MANY_PAIRS = 10**5  # beyond so many, weak directions tend to be real niches,
MANY_PAIRS_EXPONENT = -0.15  # and the share falls with this power of their number
MAX_SIGNAL_SHARE = 0.8  # of the greater of √m and √n, which the first singular value reaches: so some factor is left


def _rounded(value: float) -> float:
    """Keep two digits, which is more than the rules can tell."""
    return float(f"{value:.2g}")


def default_factors(n_pairs: int, n_rows: int) -> int:
    """Return the number of factors for `n_rows` users and items. It never falls as `n_pairs` grows."""
    most = min(FACTORS_PER_ROOT * math.sqrt(n_pairs), MAX_TOTAL_FACTORS / max(n_rows, 1))
    return max((count for count in FACTOR_COUNTS if count <= most), default=FACTOR_COUNTS[0])


def default_weighting(lowest: float, highest: float) -> str:
    return "binary" if lowest == highest else "log"


def default_confidence(n_users: int, n_items: int, n_pairs: float) -> float:
    return _rounded(min(CONFIDENCE_AT_FULL_DENSITY * math.sqrt(n_users * n_items / n_pairs), MAX_CONFIDENCE))


def default_penalty(user_counts: I64Array, item_counts: I64Array, confidence: float, mean_decay: float) -> float:
    """Return the penalty for users and items with these numbers of ratings, each of which counts as `mean_decay`."""
    n_pairs = int(user_counts.sum())
    n_users, n_items = np.count_nonzero(user_counts), np.count_nonzero(item_counts)
    # The lengths of the row and of the column of a typical rating.
    m, n = (mean_decay * float(np.square(counts).sum()) / n_pairs for counts in (user_counts, item_counts))
    share = NOISE_SHARE * (n_pairs / n_users) ** NOISE_SHARE_EXPONENT
    share *= max(n_pairs / MANY_PAIRS, 1) ** MANY_PAIRS_EXPONENT
    threshold = min(share * (math.sqrt(m) + math.sqrt(n)), MAX_SIGNAL_SHARE * math.sqrt(max(m, n)))
    return _rounded(confidence * threshold / math.sqrt((confidence * m + n_items) * (confidence * n + n_users)))
