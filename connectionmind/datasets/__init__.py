"""Tables in: the product's own format, publishers' layouts, splits and generated demo data."""

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.schema import ReadOptions
from connectionmind.datasets.sources import read_dataset, read_interactions
from connectionmind.datasets.splits import Split, split_dataset

__all__ = ["Dataset", "ReadOptions", "Split", "read_dataset", "read_interactions", "split_dataset"]
