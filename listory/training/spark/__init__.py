"""Building a training set on Spark, with the same kernel and the same checks as in one process."""
