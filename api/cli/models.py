"""The options of ``coresift train`` that say which model to fit, and whether to search for it."""

import dataclasses
import enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coresift as cs

if TYPE_CHECKING:
    from coresift.recommend.model import Model
    from coresift.recommend.tuning import Goal

_NAMES = "PopularItems ImplicitALS EASE ItemSimilarity CLiMF ExplicitALS SVDpp BayesianMF FactorizationMachine"
ModelName = enum.StrEnum("ModelName", {name: name for name in _NAMES.split()})  # type: ignore[misc]
Kind = enum.StrEnum("Kind", "implicit explicit")
Metric = enum.StrEnum("Metric", "ndcg recall precision map rmse mae")

ALS = {Kind.implicit: "ImplicitALS", Kind.explicit: "ExplicitALS"}
OF_0_4_0: dict[Kind, dict[str, Any]] = {Kind.implicit: {"alpha": 1.0}, Kind.explicit: {"ranking": "rating"}}
"""The options that bring back the defaults of that release."""


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    kind: Annotated[
        Kind | None,
        typer.Option(
            case_sensitive=False,
            help="Counts, or ratings. Default: by the values and their name. With explicit, the model predicts them.",
        ),
    ] = None
    model: Annotated[
        ModelName | None,
        typer.Option(case_sensitive=False, metavar="NAME", help=f"{', '.join(ModelName)}. Default: the best."),
    ] = None
    tune: Annotated[
        bool | None,
        typer.Option(help="Try models and settings on the held-out ratings. --no-tune alone fits the ALS of 0.4.0."),
    ] = None
    trials: Annotated[int | None, typer.Option(min=1, help="The most fits to try. Default: 6 to 16.")] = None
    metric: Annotated[
        Metric | None,
        typer.Option(case_sensitive=False, help="To tune for. Default: ndcg; rmse for a model that predicts ratings."),
    ] = None
    factors: Annotated[int | None, typer.Option(min=1, help="Default: tuned, or else the model's own.")] = None
    regularization: Annotated[
        float | None, typer.Option(min=0, help="Without --model, that of one ALS fit: 0.01, or 0.05 if explicit.")
    ] = None
    alpha: Annotated[
        float | None, typer.Option(min=0, help="The weight of a count, in the loss of the implicit package.")
    ] = None
    iterations: Annotated[int | None, typer.Option(min=1, help="Default: 15 for ALS.")] = None

    @property
    def settings(self) -> dict[str, Any]:
        """Those arguments of the model that were given."""
        names = ("factors", "regularization", "alpha", "iterations")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def must_tune(self) -> bool:
        return bool(self.tune or self.trials or self.metric)

    def check(self, holdout: float | None, has_checkpoint: bool) -> None:
        """Refuse what is wrong whatever the ratings are."""
        if self.must_tune and self.tune is False:
            raise ValueError("--trials and --metric cannot go with --no-tune")
        if self.must_tune and holdout == 0:
            raise ValueError("tuning needs held-out ratings, so it cannot go with --holdout 0")
        if self.model:
            if has_checkpoint and self.model not in ALS.values():
                raise ValueError(f"--checkpoint applies only to ImplicitALS and ExplicitALS, not to {self.model}")
            self._new(self.model, {})

    def _new(self, name: str, defaults: dict[str, Any]) -> "Model[Any]":
        """Return a model with the given settings, and with those of the `defaults` that it has."""
        model: Model[Any] = getattr(cs, name)()
        known = model.get_params()
        if unknown := [option for option in self.settings if option not in known]:
            problem = f"does not apply to {name}" if self.model else "applies only to --kind implicit"
            raise ValueError(f"--{unknown[0]} {problem}")
        return model.clone(**{option: value for option, value in defaults.items() if option in known} | self.settings)

    def single_model(self, kind: Kind, seed: int) -> "Model[Any]":
        """Return the model to fit if there is no search."""
        former = OF_0_4_0[kind] if self.tune is False and not self.model else {}
        return self._new(self.model or ALS[kind], former | {"random_state": seed})

    def _predicts_ratings(self) -> bool:
        from coresift.recommend.rating_model import RatingModel
        from coresift.recommend.trials import ERRORS

        if self.metric:
            return self.metric in ERRORS
        return issubclass(getattr(cs, self.model), RatingModel) if self.model else self.kind is Kind.explicit

    def goal(self, kind: Kind, k: int, seed: int, has_checkpoint: bool) -> "Goal":
        """Return what to search for. Settings or a checkpoint without a model's name are those of ALS."""
        from coresift.recommend.tuning import checked_goal

        predicts = self._predicts_ratings()
        name: str | None = self.model
        if not name and (self.settings or has_checkpoint):
            name = ALS[Kind.explicit if predicts else Kind.implicit]
        metric = self.metric.value if self.metric else "rmse" if predicts else "ndcg"
        models = [self._new(name, {})] if name else None
        return checked_goal(metric, models, k, None, kind.value, self.trials, seed)._replace(fixed=self.settings)
