"""Agents, and the interface that harnesses implement."""
