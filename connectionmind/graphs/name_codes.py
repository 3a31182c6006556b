"""Which nodes have a name that can be put in front of a person. An id that only a database knows is none."""

import numpy as np
import polars as pl

from connectionmind.support.compiled import Array

STAND_IN_ID_LENGTH = 8
CODE = r"^\S*[\d_@/]\S*$"
"""One word with a digit or the like in it, as m.0kprc8, 1174 and ann@example.org are."""
LABEL_CODE = r"^(\d+|[\da-f-]{12,})$"
YEAR = r"^(19|20)\d\d$"
"""People give tags such as 80s and 1999."""


def name_codes(nodes: pl.DataFrame) -> Array:
    """For each row's `name` and `title`: 0 if it has no name, and otherwise a number that its namesakes share."""
    node_type, own_id = (pl.col("name").str.splitn(":", 2).struct[part] for part in (0, 1))
    title = pl.col("title")
    is_label_code = own_id.str.contains(LABEL_CODE) & ~own_id.str.contains(YEAR)
    is_code = (
        pl.when(node_type.is_in(["tag", "category"]))
        .then(is_label_code)
        .otherwise(own_id.str.contains(CODE))
    )
    is_stand_in = title.str.ends_with(" #" + own_id.str.tail(STAND_IN_ID_LENGTH))
    name = (
        pl.when(title != "")
        .then(pl.when(~is_stand_in).then(title))
        .otherwise(pl.when(~is_code).then(own_id))
    )
    code = pl.when(name.is_not_null()).then(name.hash() % (2**31 - 1) + 1).otherwise(0)
    return nodes.select(code).to_series().to_numpy().astype(np.int32)
