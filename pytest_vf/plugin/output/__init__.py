"""Shows a run in the terminal, in JUnit XML and in the exit code."""
