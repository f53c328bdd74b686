"""Features in and out of a store, as files that other programs read and write."""
