"""Steps that copy, pad, prefetch or stream a tensor's memory."""
