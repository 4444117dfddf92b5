"""The verdict: whether a model simulates like the data."""
