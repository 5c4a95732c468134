"""Steps that say where a tensor is computed, and how much of it."""
