"""One HTML page of what a dataset's cache holds, and whether it can be trusted."""
