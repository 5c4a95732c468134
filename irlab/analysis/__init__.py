"""Questions about a plan or a function: what it touches, and how much work it does."""
