"""Shows results as tables, pages, transcripts and exports. It decides nothing."""
