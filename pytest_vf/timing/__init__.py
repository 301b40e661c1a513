"""Time limits that count only the time which they are meant to limit."""
