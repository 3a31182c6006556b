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
"""Takes users' graph numbers, and gives [users, items] scores."""
Trials = Iterator[tuple[dict[str, Any], Callable[[], Scorer]]]
"""Settings, each with a function that fits them.

Fitting is put off so that only the chosen setting need be paid for. Trials that differ only in
rising "steps" are one run, which is followed until validation stops improving.
"""
Baseline = Callable[[Graph], Trials]

LARGEST_DENSE_SIDE = 12_000
"""EASE inverts no larger matrix."""
ITEMS_AT_ONCE = 2000
ALS_GRID = [
    # factors, regularisation, alpha
    (128, 100, 20),
    (128, 60, 20),
    (128, 30, 10),
    (128, 10, 40),
    (32, 100, 5),
    (32, 10, 3),
]


def binary_likes(graph: Graph) -> sparse.csr_matrix:
    """Give the matrix of who likes what, on which a baseline can be fitted.

    Args:
        graph: The graph that the benchmark hands to the baseline.

    Returns:
        A sparse matrix of users by items, with a 1 wherever the user likes the item. Its rows
            are the user numbers that a scorer is given, and its columns are in the order in
            which a scorer must return its scores.
    """
    return like_matrix(graph).sign()


def popular(graph: Graph) -> Trials:
    stats = graph.stats(graph.of_kind(Kind.ITEM))

    def fit(stat: Stat) -> Scorer:
        return lambda users: np.tile(stats[:, stat], (len(users), 1))

    counts = [Stat.DEGREE, Stat.RECENT, Stat.LATEST] if graph.clock else [Stat.DEGREE]
    for stat in counts:
        yield {"count": stat.name.lower()}, partial(fit, stat)


def friends_items(graph: Graph) -> Trials:
    """How many friends like each item, tilted towards or away from popular items."""
    likes = binary_likes(graph)
    user_count = likes.shape[0]
    _, edges = graph.follow(graph.of_kind(Kind.USER), Relation.FRIEND)
    pairs = (edges.source, edges.target)
    friends = sparse.csr_matrix((edges.weight, pairs), (user_count, user_count))
    if not friends.nnz:
        return
    popularity = likes.getnnz(axis=0) + 1.0  # [items]

    def fit(exponent: float) -> Scorer:
        def scores(users: Array) -> Array:
            friends_likes = (friends[users] @ likes).toarray()
            # The last term breaks ties by popularity.
            return friends_likes * popularity**exponent + 1e-9 * popularity

        return scores

    for exponent in (-0.5, 0, 0.25, 0.5, 1):
        yield {"popularity_exponent": exponent}, partial(fit, exponent)


def item_knn(graph: Graph) -> Trials:
    """Neighbours of the user's items, each weighted by (1 + its steps back in the history)^-fade.

    similarity(a, b) = shared users / ((users(a) + 2)^asymmetry · (users(b) + 2)^(1 - asymmetry))

    With an asymmetry of a half, that is the cosine.
    """
    likes = binary_likes(graph)
    item_count = likes.shape[1]
    _, edges = graph.follow(graph.of_kind(Kind.USER), Relation.INTERACTED)
    steps_back = places_in_groups(edges.source, edges.time.astype(float))
    popularity = likes.getnnz(axis=0) + 2.0  # [items]

    @lru_cache(1)
    def similarities(neighbours: int, asymmetry: float) -> sparse.csr_matrix:
        left = likes @ sparse.diags(popularity**-asymmetry)  # [users, items]
        right = likes @ sparse.diags(popularity ** -(1 - asymmetry))
        item, other, _, values = strongest_products(left.T.tocsr(), right.tocsr(), neighbours)
        return sparse.csr_matrix((values, (item, other)), (item_count, item_count))

    def fit(neighbours: int, asymmetry: float, fade: float) -> Scorer:
        similar = similarities(neighbours, asymmetry)
        weights = (1.0 + steps_back) ** -fade
        pairs = (edges.source, edges.target - graph.first_item)
        history = sparse.csr_matrix((weights, pairs), likes.shape)
        return lambda users: (history[users] @ similar).toarray()

    fades = (0, 0.5, 1) if graph.is_ordered else (0,)
    for neighbours, asymmetry, fade in product((50, 250), (0.5, 0.75, 1), fades):
        settings = {"neighbours": neighbours, "asymmetry": asymmetry, "fade": fade}
        yield settings, partial(fit, neighbours, asymmetry, fade)


def rp3beta(graph: Graph) -> Trials:
    """Three steps of a random walk, divided by a power of popularity."""
    likes = binary_likes(graph)
    user_degrees = np.maximum(likes.getnnz(axis=1), 1.0)
    item_degrees = np.maximum(likes.getnnz(axis=0), 1.0)

    def fit(alpha: float, beta: float) -> Scorer:
        to_users = (sparse.diags(item_degrees**-alpha) @ likes.T).tocsr()  # [items, users]
        to_items = sparse.diags(user_degrees**-alpha) @ likes  # [users, items]
        to_items = (to_items @ sparse.diags(item_degrees**-beta)).tocsr()
        # The last term breaks ties by popularity.
        return lambda users: (likes[users] @ to_users @ to_items).toarray() + 1e-12 * item_degrees

    for alpha, beta in product((0.25, 0.5, 0.75, 1.0), (0, 0.15, 0.3, 0.5, 0.7)):
        yield {"alpha": alpha, "beta": beta}, partial(fit, alpha, beta)


def ease(graph: Graph) -> Trials:
    """With the likes X and P = (XᵀX + λI)⁻¹, the scores of unliked items are -XP / diag(P).

    The inverse is dense, and is taken over the users or the items, whichever are fewer. Nothing
    is offered if both are many.
    """
    likes = binary_likes(graph).astype(np.float64)
    user_count, item_count = likes.shape
    if min(user_count, item_count) > LARGEST_DENSE_SIDE:
        return

    def over_items(penalty: float) -> Scorer:
        inverse = np.linalg.inv((likes.T @ likes).toarray() + penalty * np.eye(item_count))
        return lambda users: -(likes[users] @ inverse) / inverse.diagonal()

    def over_users(penalty: float) -> Scorer:
        # With K = (XXᵀ + λI)⁻¹, XP = KX and diag(P) = (1 - diag(XᵀKX)) / λ.
        inverse = np.linalg.inv((likes @ likes.T).toarray() + penalty * np.eye(user_count))
        by_item = likes.T.tocsr()  # [items, users]
        parts = []
        for start in range(0, item_count, ITEMS_AT_ONCE):
            block = by_item[start : start + ITEMS_AT_ONCE]
            parts.append(block.multiply(block @ inverse).sum(axis=1).A1)
        diagonal = 1 - np.concatenate(parts)  # [items], λ · diag(P)
        return lambda users: -(by_item @ inverse[users].T).T * penalty / diagonal

    fit = over_items if item_count < user_count else over_users
    for penalty in (3, 10, 30, 100, 300, 1000):
        yield {"regularisation": penalty}, partial(fit, penalty)


def als(graph: Graph) -> Trials:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    likes = binary_likes(graph)

    def fit(factors: int, regularisation: float, alpha: float) -> Scorer:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors, regularisation, alpha, random_state=0)
            model.fit(likes, show_progress=False)
        return lambda users: model.user_factors[users] @ model.item_factors.T

    for factors, regularisation, alpha in ALS_GRID:
        settings = {"factors": factors, "regularisation": regularisation, "alpha": alpha}
        yield settings, partial(fit, factors, regularisation, alpha)


def lightgcn(graph: Graph) -> Trials:
    """PyG's model with 64 dimensions and 3 layers. Longer training carries on from shorter."""
    import torch
    from torch_geometric.nn import LightGCN

    likes = binary_likes(graph).tocoo()
    user_count, item_count = likes.shape

    # D^-½ A D^-½, over the users and then the items.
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
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    random = np.random.default_rng(0)
    # Each step propagates over the whole graph, so its batch may as well grow with the graph.
    batch_size = max(likes.nnz // 8, 1024)
    steps_taken = 0

    def take_step() -> None:
        pairs = random.integers(likes.nnz, size=batch_size)
        user_nodes = likes.row[pairs]
        liked_nodes = user_count + likes.col[pairs]
        other_nodes = user_count + random.integers(item_count, size=batch_size)
        nodes = torch.from_numpy(np.concatenate([user_nodes, liked_nodes, other_nodes]))
        vectors = model.get_embedding(adjacency).index_select(0, nodes)  # [3 · batch, 64]
        user, liked, other = vectors.chunk(3)
        loss = model.recommendation_loss((user * liked).sum(1), (user * other).sum(1), nodes, 1e-4)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def fit(steps: int) -> Scorer:
        nonlocal steps_taken
        for _ in range(steps - steps_taken):
            take_step()
        steps_taken = steps
        vectors = model.get_embedding(adjacency).detach().numpy()  # [users + items, 64]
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
