"""Looking after a store: finding damage, merging small files, and removing what is unneeded."""
