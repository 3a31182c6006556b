"""The HTTP service and the explorer page. Only the command line imports this."""
