"""The cascade for a viewed item, which is called the trigger: recall, pre-rank, rank."""
