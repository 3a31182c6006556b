"""Path patterns: the paths that follow some relations in order, combined and counted."""
