"""Other projects' tasks. Each format is a taskset that needs only a path."""
