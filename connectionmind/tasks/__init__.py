"""The optional stages, as plug-ins: each package has a `task.TASK`, which the core finds by name and never imports."""
