"""SQLite, which is read in a process of its own."""
