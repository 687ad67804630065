"""Recommendations: models that learn from ratings, and their scores on held-out ratings.

A model is one file: its options, its trainer, and a `Scorer`. The rest is written once, in layers:

    fitted.FittedModel           the state after a fit: an `IdTable` of users and one of items, and a `History`
    serving.Recommender          adds `recommend`, `predict` and `similar_items`, over the model's `scorer.Scorer`
    model.Model                  adds the options, `fit` and files (`model_file`)
    item_model.ItemModel         learns item-item weights, for a `neighbor_scorer`
    factor_model.FactorModel     learns factors, for a `factor_scorer`; it adds partial fits (`refit`)
    rating_model.RatingModel     has biases too, and predicts ratings
    als_model.AlsModel           fits its factors by `training`

`holdout` and `evaluation` score any model, and `kind` guesses whether values are counts or ratings. `tuning`
chooses among the models, by a `search` of each one's `search_space`.

An ALS fit is cut into `parts`, each of which is a `rank` that trades `mirrors` with the others. Ratings that stay on
the workers are fitted as a `worker_matrix`, kept as a `worker_history`, and served through `excerpts`.

An *id* is the user's own name for a user or an item. An *index* is its row number in a model, or −1 if it is unknown.
"""
