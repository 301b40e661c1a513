"""From episodes to summaries, tables and transcripts."""
