"""Messages, traces, episodes, summaries and the run folder."""
