"""The faults that can be planted, grouped by what they spoil."""
