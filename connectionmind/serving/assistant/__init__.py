"""The graph as read-only tools for any assistant, through the Model Context Protocol."""
