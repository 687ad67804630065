"""Recommendations: models that learn from ratings, and their scores on held-out ratings.

The ALS models are built in layers, one class a file:

    fitted.FittedModel     the state after a fit: a `FactorTable` for the users and one for the items, and a `History`
    serving.Recommender    adds `recommend` and `similar_items`, through `ranking`
    model.Model            adds the options, `fit` (through `training`), partial fits (`refit`) and files (`model_file`)
    implicit.ImplicitALS   and `explicit.ExplicitALS` add their equations; `drop_in` mimics the `implicit` package

The model without factors is `neighbors.ItemSimilarity`, which `similarity` computes. `holdout` and `evaluation` score
any of them, and `kind` guesses whether the data calls for `ImplicitALS` or `ExplicitALS`.

A fit is cut into `parts`, each of which is a `rank` that trades `mirrors` with the others. Ratings that stay on the
workers are fitted as a `worker_matrix`, kept as a `worker_history`, and served through `excerpts`.

An *id* is the user's own name for a user or an item. An *index* is its row number in a model, or −1 if it is unknown.
"""
