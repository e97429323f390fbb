"""Times Lanewise beside a copy of the same bytes and the fastest of its peers."""
