"""Find what matters in large data, on CPU cores, a GPU or a Dask cluster."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.5.0"

# Each name loads its module on first use, so that importing the package costs nothing.
_MODULES = {
    "AlternatingLeastSquares": "recommend.drop_in",
    "BalancedClustering": "cluster.balanced",
    "BayesianMF": "recommend.bayesian",
    "CLiMF": "recommend.climf",
    "ClusterStream": "cluster.stream",
    "CoresetStream": "select.diverse.stream",
    "Counters": "graph.triplets",
    "Coverage": "select.coverage",
    "DynamicCloseness": "graph.dynamic.closeness",
    "EASE": "recommend.ease",
    "ExplicitALS": "recommend.explicit",
    "FacilityLocation": "select.facility",
    "FactorizationMachine": "recommend.machine.model",
    "Farness": "graph.centrality",
    "FeatureBased": "select.features",
    "Graph": "data.graph",
    "GraphCut": "select.cut",
    "GraphStore": "data.store.database",
    "ImplicitALS": "recommend.implicit",
    "InputError": "data.errors",
    "ItemSimilarity": "recommend.neighbors",
    "KMeans": "cluster.kmeans",
    "LogDet": "select.determinant",
    "MemoryLimitError": "kernels.memory",
    "Modular": "select.objective",
    "Objective": "select.objective",
    "PopularItems": "recommend.popular",
    "PublicPrivate": "graph.private",
    "Ratings": "data.ratings",
    "SVDpp": "recommend.svdpp",
    "Selection": "select.result",
    "SelectionStream": "select.streams.selection",
    "SetFunction": "select.custom",
    "Shards": "data.shards.folder",
    "Snapshot": "data.store.snapshots",
    "Targeted": "select.targeted",
    "aggregate_messages": "graph.messages",
    "closeness": "graph.centrality",
    "config": "dispatch.settings",
    "connected_components": "graph.components",
    "core_numbers": "graph.cores",
    "deduplicate": "neighbors.duplicates",
    "diverse_neighbors": "select.diverse.neighbors",
    "diversify": "select.diverse.dispersed",
    "diversity": "select.diverse.dispersed",
    "evaluate": "recommend.evaluation",
    "farness": "graph.centrality",
    "farthest_points": "select.diverse.farthest",
    "group_closeness": "graph.group",
    "guess_kind": "recommend.kind",
    "harmonic": "graph.centrality",
    "betweenness": "graph.brokerage",
    "eccentricity": "graph.farthest",
    "item_similarity": "recommend.neighbors",
    "label_propagation": "graph.communities",
    "load_model": "recommend.loading",
    "local_cluster": "dispatch.cluster",
    "maximize": "select.maximization",
    "nearest_neighbors": "neighbors.nearest",
    "open_shards": "io.shards",
    "pagerank": "graph.ranks",
    "pregel": "graph.messages",
    "read_events": "io.events",
    "read_graph": "io.graphs",
    "read_ratings": "io.ratings",
    "read_rows": "io.datasets",
    "read_table": "io.tables",
    "reduce_by_key": "graph.keyed",
    "rerank": "select.diverse.reranking",
    "shard": "io.shards",
    "spanning_forest": "graph.forest",
    "split": "recommend.holdout",
    "strong_components": "graph.strong",
    "sweep": "graph.sweep.call",
    "top_closeness": "graph.leaders",
    "triangles": "graph.triangles",
    "tune": "recommend.tuning",
    "who_to_follow": "graph.follow",
}

if TYPE_CHECKING:
    from coresift.cluster.balanced import BalancedClustering as BalancedClustering
    from coresift.cluster.kmeans import KMeans as KMeans
    from coresift.cluster.stream import ClusterStream as ClusterStream
    from coresift.data.errors import InputError as InputError
    from coresift.data.graph import Graph as Graph
    from coresift.data.ratings import Ratings as Ratings
    from coresift.data.shards.folder import Shards as Shards
    from coresift.data.store.database import GraphStore as GraphStore
    from coresift.data.store.snapshots import Snapshot as Snapshot
    from coresift.dispatch.cluster import local_cluster as local_cluster
    from coresift.dispatch.settings import config as config
    from coresift.graph.brokerage import betweenness as betweenness
    from coresift.graph.centrality import Farness as Farness
    from coresift.graph.centrality import closeness as closeness
    from coresift.graph.centrality import farness as farness
    from coresift.graph.centrality import harmonic as harmonic
    from coresift.graph.communities import label_propagation as label_propagation
    from coresift.graph.components import connected_components as connected_components
    from coresift.graph.cores import core_numbers as core_numbers
    from coresift.graph.dynamic.closeness import DynamicCloseness as DynamicCloseness
    from coresift.graph.farthest import eccentricity as eccentricity
    from coresift.graph.follow import who_to_follow as who_to_follow
    from coresift.graph.forest import spanning_forest as spanning_forest
    from coresift.graph.group import group_closeness as group_closeness
    from coresift.graph.keyed import reduce_by_key as reduce_by_key
    from coresift.graph.leaders import top_closeness as top_closeness
    from coresift.graph.messages import aggregate_messages as aggregate_messages
    from coresift.graph.messages import pregel as pregel
    from coresift.graph.private import PublicPrivate as PublicPrivate
    from coresift.graph.ranks import pagerank as pagerank
    from coresift.graph.strong import strong_components as strong_components
    from coresift.graph.sweep.call import sweep as sweep
    from coresift.graph.triangles import triangles as triangles
    from coresift.graph.triplets import Counters as Counters
    from coresift.io.datasets import read_rows as read_rows
    from coresift.io.events import read_events as read_events
    from coresift.io.graphs import read_graph as read_graph
    from coresift.io.ratings import read_ratings as read_ratings
    from coresift.io.shards import open_shards as open_shards
    from coresift.io.shards import shard as shard
    from coresift.io.tables import read_table as read_table
    from coresift.kernels.memory import MemoryLimitError as MemoryLimitError
    from coresift.neighbors.duplicates import deduplicate as deduplicate
    from coresift.neighbors.nearest import nearest_neighbors as nearest_neighbors
    from coresift.recommend.bayesian import BayesianMF as BayesianMF
    from coresift.recommend.climf import CLiMF as CLiMF
    from coresift.recommend.drop_in import AlternatingLeastSquares as AlternatingLeastSquares
    from coresift.recommend.ease import EASE as EASE
    from coresift.recommend.evaluation import evaluate as evaluate
    from coresift.recommend.explicit import ExplicitALS as ExplicitALS
    from coresift.recommend.holdout import split as split
    from coresift.recommend.implicit import ImplicitALS as ImplicitALS
    from coresift.recommend.kind import guess_kind as guess_kind
    from coresift.recommend.loading import load_model as load_model
    from coresift.recommend.machine.model import FactorizationMachine as FactorizationMachine
    from coresift.recommend.neighbors import ItemSimilarity as ItemSimilarity
    from coresift.recommend.neighbors import item_similarity as item_similarity
    from coresift.recommend.popular import PopularItems as PopularItems
    from coresift.recommend.svdpp import SVDpp as SVDpp
    from coresift.recommend.tuning import tune as tune
    from coresift.select.coverage import Coverage as Coverage
    from coresift.select.custom import SetFunction as SetFunction
    from coresift.select.cut import GraphCut as GraphCut
    from coresift.select.determinant import LogDet as LogDet
    from coresift.select.diverse.dispersed import diversify as diversify
    from coresift.select.diverse.dispersed import diversity as diversity
    from coresift.select.diverse.farthest import farthest_points as farthest_points
    from coresift.select.diverse.neighbors import diverse_neighbors as diverse_neighbors
    from coresift.select.diverse.reranking import rerank as rerank
    from coresift.select.diverse.stream import CoresetStream as CoresetStream
    from coresift.select.facility import FacilityLocation as FacilityLocation
    from coresift.select.features import FeatureBased as FeatureBased
    from coresift.select.maximization import maximize as maximize
    from coresift.select.objective import Modular as Modular
    from coresift.select.objective import Objective as Objective
    from coresift.select.result import Selection as Selection
    from coresift.select.streams.selection import SelectionStream as SelectionStream
    from coresift.select.targeted import Targeted as Targeted
else:
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'coresift' has no attribute {name!r}")
        return getattr(importlib.import_module(f"coresift.{_MODULES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
