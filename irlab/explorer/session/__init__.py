"""One exploration, without its page: the setup, its history, and the times measured."""
