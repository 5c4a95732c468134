"""One class for each schedule step. `front.py` lists them, as the methods of a schedule."""
