"""Files, databases and frames read into checked tables; splits; and generated demo data.

`sources.py` finds the data and reads each table's cells into a `RawTable`. `assembly.py` then gives
the columns their meaning and type, and the result is a `Dataset`. The table of interactions is
called the *log*, and every other is a *side table*.
"""

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import ReadOptions
from connectionmind.datasets.sources import read_dataset, read_interactions
from connectionmind.datasets.splits import Split, split_dataset

__all__ = ["Dataset", "ReadOptions", "Split", "read_dataset", "read_interactions", "split_dataset"]
