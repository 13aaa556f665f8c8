"""The logic of `listory history`. These modules need the `history` extra."""
