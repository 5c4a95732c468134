"""Reads a listing back. Text becomes tokens, then expressions, statements and a function."""
