"""Files to recordings. Only `recording` can be imported without pandas, which is slow to load."""
