"""Which nodes have a name that can be shown to a person. An id such as m.0kprc8 is no name."""

import numpy as np
import polars as pl

from connectionmind.support.compiled import Array

STAND_IN_ID_LENGTH = 8
"""An item without a title is called by its category and the last so many characters of its id."""
OPAQUE_ID = r"^\S*[\d_@/]\S*$"
"""One word with a digit or the like in it, as m.0kprc8, 1174 and ann@example.org are."""
OPAQUE_LABEL = r"^(\d+|[\da-f-]{12,})$"
"""A number or a hash. For tags and categories the test is narrower: people give tags like 80s."""
YEAR = r"^(19|20)\d\d$"
"""A tag such as 1999 is a number, and still a name."""


def name_codes(nodes: pl.DataFrame) -> Array:
    """For each row's `name` and `title`, a number that its namesakes share; 0 if it has no name."""
    type_and_id = pl.col("name").str.splitn(":", 2)
    node_type = type_and_id.struct[0]
    own_id = type_and_id.struct[1]
    title = pl.col("title")

    is_label = node_type.is_in(["tag", "category"])
    is_opaque_label = own_id.str.contains(OPAQUE_LABEL) & ~own_id.str.contains(YEAR)
    is_opaque = pl.when(is_label).then(is_opaque_label).otherwise(own_id.str.contains(OPAQUE_ID))
    is_stand_in = title.str.ends_with(" #" + own_id.str.tail(STAND_IN_ID_LENGTH))

    # Each is null where it is no name.
    real_title = pl.when(~is_stand_in).then(title)
    readable_id = pl.when(~is_opaque).then(own_id)
    name = pl.when(title != "").then(real_title).otherwise(readable_id)
    code = pl.when(name.is_not_null()).then(name.hash() % (2**31 - 1) + 1).otherwise(0)
    return nodes.select(code).to_series().to_numpy().astype(np.int32)
