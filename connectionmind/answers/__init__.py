"""From a judged scene to what the caller gets: ranked items, their paths and their sentences."""
