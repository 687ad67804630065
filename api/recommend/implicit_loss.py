"""`ImplicitLoss`: the confidences and the penalty of `ImplicitALS`, and how its options and the ratings settle them.

The loss has two forms. The *plain* one is that of Hu, Koren and Volinsky, with the options `alpha` and
`regularization`. The *scaled* one, with `confidence` and `penalty`, is that of Rendle et al. (2021), in which
a row's ridge is λ (count + α₀ × size of the other side), where α₀ is the weight of a pair without a rating. Here such a
pair has the weight 1 in both forms, so that loss is divided by α₀: `confidence` is 1 / α₀, and `penalty` is λ.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.archive import expect
from coresift.data.errors import InputError, Option
from coresift.dispatch.settings import current, positive_integer
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array
from coresift.recommend import implicit_defaults as defaults
from coresift.recommend.computed_values import computed, mean_magnitude, with_values
from coresift.recommend.model import MAX_WEIGHT, as_weight
from coresift.recommend.rating_rows import liked_counts
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.weighting import WEIGHTINGS, Summary, Weights
from coresift.recommend.worker_matrix import likes_of, range_of

WEIGHT_BYTES = 4  # for a rating's weight, beside its value
MAX_WEIGHT_EXPONENT = 20  # equations with weights above 2 to this power are scaled down, so that they fit float32

PLAIN_DEFAULTS: dict[str, Any] = {"factors": 100, "weighting": "linear", "regularization": 0.01, "alpha": 1.0}
"""The options of the plain loss, with the defaults of the `implicit` package."""
SCALED_OPTIONS = ("factors", "weighting", "penalty", "confidence")

Options = Mapping[str, Any]
"""Those options of either form that are set."""


def is_plain(options: Options) -> bool:
    return "regularization" in options or "alpha" in options


def is_scaled(options: Options) -> bool:
    return "penalty" in options or "confidence" in options


def checked_loss_options(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options of both forms among a model's `attributes`, and return them. Any may be None."""
    options: dict[str, Any] = dict.fromkeys(["regularization", "alpha", "penalty", "confidence", "weighting"])
    given = {name: attributes[name] for name in options if attributes.get(name) is not None}
    for name, value in given.items():
        if name == "weighting":
            options[name] = arrays.choice(value, name, WEIGHTINGS)
        else:
            options[name] = as_weight(value, name, positive=name in ("alpha", "confidence"))
    if is_plain(given) and is_scaled(given):
        raise ValueError(
            "regularization and alpha set one loss, and penalty and confidence another; give those of only one"
        )
    return options


class ImplicitLoss(NamedTuple):
    """The loss of one fit."""

    options: Options
    """All those of one form."""
    summary: Summary

    @classmethod
    def without_fit(cls, given: Options, n_users: int, n_items: int) -> "ImplicitLoss":
        """Return the loss for factors that came without one: the plain one, unless options of the other are `given`."""
        n_users, n_items = max(n_users, 1), max(n_items, 1)
        others = {"weighting": "linear", "penalty": 0.0, "confidence": 1.0} if is_scaled(given) else PLAIN_DEFAULTS
        return cls({**others, **given}, Summary(n_users, n_items, n_pairs=n_users))

    def packed(self) -> dict[str, Any]:
        """Return the fields that a file's header has for it."""
        return {"chosen": dict(self.options), "summary": list(self.summary)}

    @classmethod
    def unpacked(cls, fields: Mapping[str, Any]) -> "ImplicitLoss":
        chosen, summary = fields["chosen"], Summary(*fields["summary"])
        checked = checked_loss_options(chosen)
        options = {name: value for name, value in checked.items() if value is not None}
        options["factors"] = positive_integer(chosen["factors"], "factors")
        expect(len(options) == len(PLAIN_DEFAULTS) and summary.is_valid)
        return cls(options, summary)

    def weighted(self, axis: int, rows: CSR, other_likes: I64Array) -> CSR:
        """Return some whole rows of one side with weights for values. `other_likes` are the other side's counts."""
        if self.options["weighting"] == "linear":
            return rows
        current().require(rows.nbytes + 4 * len(rows.values), f"weighing {len(rows.values):,} ratings")
        own_likes = liked_counts(rows)
        likes = (own_likes, other_likes) if axis == USERS else (other_likes, own_likes)
        return computed(Weights(self.options["weighting"], self.summary, likes), axis, rows)

    def equations(self, columns: int, cg_steps: int, weights: CSR) -> tuple[NormalEquations, NormalEquations]:
        """Return the equations of the users and of the items, or refuse the `weights` that are to go into them."""
        options, summary = self
        if is_plain(options):
            scale, ridges, ridge_per_entry = options["alpha"], [options["regularization"]] * 2, 0.0
        else:
            scale = options["confidence"] * summary.mean_decay / summary.mean_weight
            ridges = [options["penalty"] * summary.n_items, options["penalty"] * summary.n_users]
            ridge_per_entry = options["penalty"] * options["confidence"] * summary.mean_decay
        lowest, highest = range_of(weights)
        confidence = scale * max(highest, -lowest, 0)
        if confidence > MAX_WEIGHT * (1 + 1e-6):  # the values were rounded to float32
            what, name = ("alpha × value", "alpha") if is_plain(options) else ("a rating's confidence", "confidence")
            raise InputError(f"{what} reaches {confidence:g}, and may be at most {MAX_WEIGHT:g}; lower ", Option(name))
        _, exponent = math.frexp(max(confidence, *ridges, ridge_per_entry))
        shrink = 2.0 ** -max(exponent - MAX_WEIGHT_EXPONENT, 0)
        users, items = (
            NormalEquations(columns, True, cg_steps, 0.0, scale, ridge, ridge_per_entry, shrink=shrink)
            for ridge in ridges
        )
        return users, items


def settle(given: Options, rows: tuple[CSR, CSR], has_faded: bool) -> tuple[ImplicitLoss, tuple[CSR, CSR]]:
    """Choose the options that are not `given`. Return the loss, and the `rows` of a fit with their weights."""
    options = {**PLAIN_DEFAULTS, **given} if is_plain(given) else dict(given)
    user_counts, item_counts = rows[USERS].counts, rows[ITEMS].counts
    n_users, n_items = int(np.count_nonzero(user_counts)), int(np.count_nonzero(item_counts))
    summary = Summary(n_users, n_items, len(rows[USERS].values), has_faded=has_faded)
    if "weighting" not in options:
        options["weighting"] = defaults.default_weighting(*range_of(rows[USERS]))
    if options["weighting"] in ("log", "bm25"):
        summary = summary._replace(mean_value=mean_magnitude(rows[USERS]))
    if options["weighting"] != "linear":
        likes = (likes_of(rows[USERS]), likes_of(rows[ITEMS])) if options["weighting"] == "bm25" else None
        rows = with_values(rows, Weights(options["weighting"], summary, likes))
    if is_plain(options):
        return ImplicitLoss(options, summary), rows

    summary = summary._replace(mean_weight=mean_magnitude(rows[USERS]))
    if has_faded:  # Kish's effective sample size
        summary = summary._replace(mean_decay=summary.mean_weight**2 / mean_magnitude(rows[USERS], power=2))
    options.setdefault("factors", defaults.default_factors(summary.n_pairs, len(user_counts) + len(item_counts)))
    options.setdefault("confidence", defaults.default_confidence(summary.n_users, summary.n_items, summary.n_pairs))
    penalty = defaults.default_penalty(user_counts, item_counts, options["confidence"], summary.mean_decay)
    options.setdefault("penalty", penalty)
    return ImplicitLoss({name: options[name] for name in SCALED_OPTIONS}, summary), rows
