"""`listory worker --history`: a process that fills history, and never writes to the store."""
