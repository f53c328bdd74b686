"""Speed and memory, each as a ratio to a peer or a baseline measured in the same run."""
