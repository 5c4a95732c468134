"""From a schedule to a plan: which part of each tensor is computed, in which loops, and where."""
