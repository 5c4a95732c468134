"""Rewrites of the IR, each a stage of lowering. `pipeline.py` lists them in order."""
