"""The model of time: from a plan and a machine's peaks to seconds. Start at `estimate.py`."""
