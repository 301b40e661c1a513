"""A run as an object, with no pytest in it: one `Run` plans and records, and its `Worker`s play."""
