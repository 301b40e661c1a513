"""A cache that drops the entry which was used least recently."""


class Cache:
    def __init__(self, capacity):
        self.capacity = capacity
        self.entries = {}

    def get(self, key, compute):
        value = self.entries[key] if key in self.entries else compute(key)
        self.entries[key] = value
        if len(self.entries) > self.capacity:
            del self.entries[next(iter(self.entries))]
        return value


def misses(keys, capacity):
    """The keys that had to be computed, in order."""
    cache, computed = Cache(capacity), []
    for key in keys:
        cache.get(key, computed.append)
    return computed
