"""`listory skew`: whether a training set as of now would get what the store serves."""
