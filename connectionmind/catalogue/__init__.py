"""What a shop asks beside a user's list: items like an item, the users for an item, and what is bought again."""
