"""Prefect flows. Importing this package does not import Prefect; its flow modules do."""
