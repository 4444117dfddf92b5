# An option maps names to Lightning's callbacks.
