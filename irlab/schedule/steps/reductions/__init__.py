"""Steps that do a reduction in two: partial results first, then their merge."""
