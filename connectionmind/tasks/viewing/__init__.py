"""The cascade for a viewed item: recall, pre-rank, rank."""
