"""Feature identity, the store that holds the values, and reading them back."""
