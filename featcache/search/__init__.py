"""Queries against a store."""

from featcache.search.query import search
from featcache.search.ranking import Hit, Hits

__all__ = ["Hit", "Hits", "search"]
