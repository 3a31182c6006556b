"""Classic recommenders. Each yields a scorer for every setting that it offers for tuning."""

import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from connectionmind.exploration.factors import like_matrix
from connectionmind.graphs.derived import places_in_groups, strongest_products
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.support.compiled import Array

Scorer = Callable[[Array], Array]
"""Users to [users, items] scores."""
Trials = Iterator[tuple[dict[str, Any], Callable[[], Scorer]]]
"""Settings, each with a function that fits them. Fitting is put off so that only the chosen one need be paid for.
Trials that differ only in rising "steps" are one run, which is followed until validation stops improving."""
Baseline = Callable[[Graph], Trials]
LARGEST_DENSE_SIDE = 12_000


def binary_likes(graph: Graph) -> sparse.csr_matrix:
    return like_matrix(graph).sign()


def popular(graph: Graph) -> Trials:
    stats = graph.stats(graph.of_kind(Kind.ITEM))

    def fit(stat: Stat) -> Scorer:
        return lambda users: np.tile(stats[:, stat], (len(users), 1))

    for stat in (Stat.DEGREE, Stat.RECENT, Stat.LATEST) if graph.clock else (Stat.DEGREE,):
        yield {"count": stat.name.lower()}, partial(fit, stat)


def friends_items(graph: Graph) -> Trials:
    """How many friends like each item, tilted towards or away from popular items."""
    likes = binary_likes(graph)
    edges = graph.follow(graph.of_kind(Kind.USER), Relation.FRIEND)[1]
    friends = sparse.csr_matrix((edges.weight, (edges.source, edges.target)), (likes.shape[0],) * 2)
    degree = likes.getnnz(axis=0) + 1.0

    def fit(exponent: float) -> Scorer:
        return lambda users: (friends[users] @ likes).toarray() * degree**exponent + 1e-9 * degree

    for exponent in (-0.5, 0, 0.25, 0.5, 1) if friends.nnz else ():
        yield {"popularity_exponent": exponent}, partial(fit, exponent)


def item_knn(graph: Graph) -> Trials:
    """Neighbours of the user's items, each weighed by (1 + its steps back in their history)^-fade.

    similarity(a, b) = shared users / ((users(a) + 2)^asymmetry · (users(b) + 2)^(1 - asymmetry)); a half is the cosine.
    """
    likes = binary_likes(graph)
    own = graph.follow(graph.of_kind(Kind.USER), Relation.INTERACTED)[1]
    steps_back, users_of = (
        places_in_groups(own.source, own.time.astype(float)),
        likes.getnnz(axis=0) + 2.0,
    )

    @lru_cache(1)
    def similarities(neighbours: int, asymmetry: float) -> sparse.csr_matrix:
        left, right = (
            likes @ sparse.diags(users_of**-power) for power in (asymmetry, 1 - asymmetry)
        )
        item, other, _, values = strongest_products(left.T.tocsr(), right.tocsr(), neighbours)
        return sparse.csr_matrix((values, (item, other)), (likes.shape[1],) * 2)

    def fit(neighbours: int, asymmetry: float, fade: float) -> Scorer:
        similar, pulls = similarities(neighbours, asymmetry), (1.0 + steps_back) ** -fade
        history = sparse.csr_matrix(
            (pulls, (own.source, own.target - graph.first_item)), likes.shape
        )
        return lambda users: (history[users] @ similar).toarray()

    for values in product((50, 250), (0.5, 0.75, 1), (0, 0.5, 1) if graph.is_ordered else (0,)):
        yield (
            dict(zip(("neighbours", "asymmetry", "fade"), values, strict=True)),
            partial(fit, *values),
        )


def rp3beta(graph: Graph) -> Trials:
    """Three steps of a random walk, divided by a power of popularity."""
    likes = binary_likes(graph)
    of_user, of_item = (np.maximum(likes.getnnz(axis=axis), 1.0) for axis in (1, 0))

    def fit(alpha: float, beta: float) -> Scorer:
        to_users = (sparse.diags(of_item**-alpha) @ likes.T).tocsr()
        to_items = (sparse.diags(of_user**-alpha) @ likes @ sparse.diags(of_item**-beta)).tocsr()
        return lambda users: (likes[users] @ to_users @ to_items).toarray() + 1e-12 * of_item

    for alpha, beta in product((0.25, 0.5, 0.75, 1.0), (0, 0.15, 0.3, 0.5, 0.7)):
        yield {"alpha": alpha, "beta": beta}, partial(fit, alpha, beta)


def ease(graph: Graph) -> Trials:
    """Exact, by a dense inverse over the users or the items, whichever are fewer. Not offered if both are many."""
    likes = binary_likes(graph).astype(np.float64)
    user_count, item_count = likes.shape

    def over_items(penalty: float) -> Scorer:
        inverse = np.linalg.inv((likes.T @ likes).toarray() + penalty * np.eye(item_count))
        return lambda users: -(likes[users] @ inverse) / inverse.diagonal()

    def over_users(penalty: float) -> Scorer:
        # With K = (XXᵀ + λI)⁻¹, the item inverse P has XP = KX and diag(P) = (1 - diag(XᵀKX)) / λ.
        inverse, by_item = (
            np.linalg.inv((likes @ likes.T).toarray() + penalty * np.eye(user_count)),
            likes.T.tocsr(),
        )
        blocks = (by_item[start : start + 2000] for start in range(0, item_count, 2000))
        diagonal = 1 - np.concatenate(
            [block.multiply(block @ inverse).sum(axis=1).A1 for block in blocks]
        )
        return lambda users: -(by_item @ inverse[users].T).T * penalty / diagonal

    for penalty in (3, 10, 30, 100, 300, 1000) if min(likes.shape) <= LARGEST_DENSE_SIDE else ():
        yield (
            {"regularisation": penalty},
            partial(over_items if item_count < user_count else over_users, penalty),
        )


def als(graph: Graph) -> Trials:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    likes = binary_likes(graph)

    def fit(factors: int, regularisation: float, alpha: float) -> Scorer:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors, regularisation, alpha, random_state=0)
            model.fit(likes, show_progress=False)
        return lambda users: model.user_factors[users] @ model.item_factors.T

    for values in [
        (128, 100, 20),
        (128, 60, 20),
        (128, 30, 10),
        (128, 10, 40),
        (32, 100, 5),
        (32, 10, 3),
    ]:
        yield (
            dict(zip(("factors", "regularisation", "alpha"), values, strict=True)),
            partial(fit, *values),
        )


def lightgcn(graph: Graph) -> Trials:
    """PyG's model with 64 dimensions and 3 layers. Longer training carries on from shorter."""
    import torch
    from torch_geometric.nn import LightGCN

    likes = binary_likes(graph).tocoo()
    user_count, item_count = likes.shape
    links = sparse.bmat([[None, likes], [likes.T, None]]).tocsr()
    scale = sparse.diags(np.maximum(links.getnnz(axis=0), 1) ** -0.5)
    links = (scale @ links @ scale).astype(np.float32).sorted_indices()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        adjacency = torch.sparse_csr_tensor(
            links.indptr, links.indices, links.data, links.shape, check_invariants=True
        )
    torch.manual_seed(0)
    model = LightGCN(user_count + item_count, 64, 3, normalize=False)
    optimizer, random = (
        torch.optim.Adam(model.parameters(), 0.02, fused=True),
        np.random.default_rng(0),
    )
    # A step's cost is in spreading over the whole graph, so its batch may as well grow with the graph.
    trained, batch = 0, max(likes.nnz // 8, 1024)

    def fit(steps: int) -> Scorer:
        nonlocal trained
        for _ in range(steps - trained):
            pairs = random.integers(likes.nnz, size=batch)
            ends = (
                likes.row[pairs],
                user_count + likes.col[pairs],
                user_count + random.integers(item_count, size=batch),
            )
            nodes = torch.from_numpy(np.concatenate(ends))
            user, liked, other = model.get_embedding(adjacency).index_select(0, nodes).chunk(3)
            model.recommendation_loss(
                (user * liked).sum(1), (user * other).sum(1), nodes, 1e-4
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
        trained = steps
        vectors = model.get_embedding(adjacency).detach().numpy()
        return lambda users: vectors[users] @ vectors[user_count:].T

    for steps in sorted({round(10 * 1.4**check) for check in range(30)}):
        yield {"steps": steps}, partial(fit, steps)


BASELINES: dict[str, Baseline] = {
    "Popular": popular,
    "Friends' items": friends_items,
    "Item-kNN": item_knn,
    "RP3beta": rp3beta,
    "EASE": ease,
    "ALS (implicit)": als,
    "LightGCN (PyG)": lightgcn,
}
