"""The as-of kernel. `AsOf` in `answers` is its whole interface."""
