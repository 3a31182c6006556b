"""At most so many items of each brand, category or the like."""

from collections import Counter
from collections.abc import Mapping

from connectionmind.graphs.attributes import Attributes
from connectionmind.support.compiled import Array


class Caps:
    """Counts the values that one list has used. The list is filled from some of `items`."""

    def __init__(self, caps: Mapping[str, int], attributes: Attributes, items: Array) -> None:
        self._caps = caps
        self._values = {name: attributes.of(name, items) for name in caps}
        self._used = Counter[tuple[str, str]]()

    def take(self, item: int) -> bool:
        """Count the item, unless that would break a cap."""
        own = []
        for name in self._caps:
            for value in self._values[name].get(item, ()):
                own.append((name, value))
        fits = all(self._used[name, value] < self._caps[name] for name, value in own)
        if fits:
            self._used.update(own)
        return fits
