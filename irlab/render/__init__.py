"""Lowerings as HTML and graphs, for the explorer, rich displays and the exported report."""
