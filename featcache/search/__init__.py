"""Queries against a store."""

from featcache.search.text import Hit, search

__all__ = ["Hit", "search"]
