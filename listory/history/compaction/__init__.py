"""Taking forgotten rows off the disk, and making few large files of many small ones."""
