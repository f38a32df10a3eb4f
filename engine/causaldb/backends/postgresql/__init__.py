"""PostgreSQL: reading it, and writing the parts of a query that it can compute in its own SQL."""
