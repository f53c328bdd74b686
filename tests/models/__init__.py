"""Checkpoints of the real classes with random weights. They prove plumbing, not quality."""
