"""What the author of an eval writes: tasks, tasksets and their hooks."""
