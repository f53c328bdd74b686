"""Pretrained networks: finding their weights, and running them on a device."""
