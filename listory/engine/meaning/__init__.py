"""What each query means, as pure functions of rows and a time.

`plans` checks a request against the definitions, and `answers` gives its result from lists in
memory. The query runner feeds the same folds from the store, a page at a time.
"""
