"""Metrics and evaluation protocols, computed from a snapshot alone."""
