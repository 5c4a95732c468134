"""Looking for a better schedule."""
