"""Steps that reshape a stage's loops, or say how one runs."""
