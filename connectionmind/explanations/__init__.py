"""From a finished walk to what the caller gets: ranked items, their paths and their sentences."""
