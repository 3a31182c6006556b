"""The model folder, its journal of posted changes, and migrations from earlier formats."""
