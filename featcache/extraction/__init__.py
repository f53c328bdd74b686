"""Planning what is missing from a store, and computing it."""
