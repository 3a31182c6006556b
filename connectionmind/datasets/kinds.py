"""The kinds of event that logs commonly hold, and what each says of the item."""

from connectionmind.datasets.schema import plain_name

LIKINGS = (
    "buy", "bought", "purchase", "purchased", "order", "ordered", "transaction", "checkout",
    "begin_checkout", "cart", "add_to_cart", "added_to_cart", "wishlist", "add_to_wishlist", "save",
    "saved", "bookmark", "bookmarked", "like", "liked", "love", "loved", "favorite", "favourite",
    "fav", "star", "starred", "upvote", "thumbs_up", "click", "clicked", "select_item", "view",
    "viewed", "view_item", "page_view", "pv", "open", "opened", "play", "played", "listen",
    "listened", "watch", "watched", "read", "finish", "finished", "complete", "completed", "visit",
    "visited", "check_in", "share", "shared", "comment", "commented", "review", "reviewed", "rate",
    "rated", "rating", "follow", "subscribe", "download", "downloaded", "install", "installed",
    "clicks", "views", "plays", "likes", "carts", "orders", "purchases",
)  # fmt: skip
MERELY_SEEN = ("seen", "skip", "skipped", "dismiss", "dismissed")
DISLIKES = ("dislike", "disliked", "downvote", "thumbs_down")
REJECTIONS = (
    "block", "blocked", "hide", "hidden", "mute", "muted", "ban", "report", "reported",
    "not_interested",
)  # fmt: skip
RETURNS = (
    "return", "returned", "refund", "refunded", "cancel", "canceled", "cancelled",
    "remove_from_cart", "removed_from_cart", "remove_from_wishlist", "unlike", "unfavorite",
    "unfavourite", "unsave", "unstar", "unfollow", "unsubscribe", "uninstall",
)  # fmt: skip
"""These take an earlier liking back, and no more than that."""
NEUTRAL = (
    "impression", "impressions", "shown", "displayed", "served", "exposure", "view_item_list",
)  # fmt: skip
"""The product did these, and the user did nothing."""

RETURN_KINDS = frozenset(map(plain_name, RETURNS))
COMMON_KINDS: dict[str, float | None] = {
    **dict.fromkeys(map(plain_name, LIKINGS), 1.0),
    **dict.fromkeys(map(plain_name, MERELY_SEEN), 0.0),
    **dict.fromkeys(map(plain_name, DISLIKES + REJECTIONS + RETURNS), -1.0),
    **dict.fromkeys(map(plain_name, NEUTRAL), None),
}
"""For each kind, the factor by which a row's weight is multiplied. A neutral kind has None."""
