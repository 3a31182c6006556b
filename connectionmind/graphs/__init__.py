"""The typed, timed graph: building, editing, paths, privacy and export. It knows no model."""

from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph

__all__ = ["Graph", "build_graph"]
