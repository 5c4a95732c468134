"""Passes that guard, cut, unroll and replace loops."""
