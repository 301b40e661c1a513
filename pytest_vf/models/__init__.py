"""Upstreams, which answer model calls: HTTP endpoints, recordings and local models."""
