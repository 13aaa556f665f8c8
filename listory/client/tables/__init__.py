"""Feature tables: a caller's rows, with columns added from queries.

`columns` and `conversion` are pure, and fix each column's name and type. These modules need
pyarrow, so the clients import them on first use.
"""
