"""What the cache picture shows: a small instance of a schedule, its accesses, and their fate."""
