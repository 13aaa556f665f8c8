"""Training sets: the queries that serve a model, answered from history as of past times.

`kernel` is pure, and works on Arrow arrays. The runners feed it, locally or on Spark.
"""
