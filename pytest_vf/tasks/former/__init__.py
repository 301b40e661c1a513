"""The digests that format 1 stored, computed for today's code so that old records can be matched with it.

They decide nothing between two records of today. Their values must never change.
"""
