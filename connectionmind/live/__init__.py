"""What happens after training: changes, the journal that keeps them, and the graph that shows them."""
