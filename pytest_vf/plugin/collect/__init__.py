"""Turns tasksets into pytest items."""
