"""Prefect tasks: retries, progress and artifacts around plain functions."""
