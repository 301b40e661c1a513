"""The base of every runtime: processes, files and the network policy."""
