"""The pipeline that every model call passes, and the HTTP server in front of it."""
