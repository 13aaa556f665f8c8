"""History: every add and removal, in a Delta table that training sets are built from.

These modules need the `history` extra, so others import them only when history is on.
"""
