"""What lowering decided, in words, with the edits that would change it."""
