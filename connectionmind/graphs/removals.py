"""Who was deleted, and what was withdrawn. A deleted user is known by a digest, never by an id."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass


def digest_of(user: str) -> str:
    return hashlib.sha256(b"connectionmind user " + user.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class Removals:
    user_digests: frozenset[str] = frozenset()
    items: frozenset[str] = frozenset()

    def __contains__(self, name: str) -> bool:
        """For a node's name, as "user:8"."""
        node_type, _, own_id = name.partition(":")
        if node_type == "user":
            return bool(self.user_digests) and digest_of(own_id) in self.user_digests
        return node_type == "item" and own_id in self.items

    def __len__(self) -> int:
        return len(self.user_digests) + len(self.items)

    def __or__(self, other: "Removals") -> "Removals":
        return Removals(self.user_digests | other.user_digests, self.items | other.items)

    def __sub__(self, other: "Removals") -> "Removals":
        return Removals(self.user_digests - other.user_digests, self.items - other.items)

    def users_among(self, ids: Iterable[str]) -> list[str]:
        if not self.user_digests:
            return []
        return [user for user in ids if digest_of(user) in self.user_digests]
