"""The optional stages, as plug-ins.

Each package has a `task.TASK`, which `training/stages.py` imports by name when the stage is used.
"""
