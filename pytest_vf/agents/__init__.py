"""Agents, and the interfaces that harnesses and runtimes implement."""
