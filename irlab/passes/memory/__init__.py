"""Passes that decide how memory is addressed, and where values live."""
