"""One file for each thing that the page shows. Every view is a function that returns HTML."""
