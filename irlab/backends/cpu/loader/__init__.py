"""Loading machine code into this process, and calling it."""
