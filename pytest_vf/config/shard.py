"""One of the parts into which `--vf-shard` splits a run."""

import json
import re
from hashlib import sha256
from typing import NamedTuple, Self

_MOST_SHARDS = 10_000


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= _MOST_SHARDS:
            raise ValueError(f"must be I/N, such as 1/3, with I from 1 to N, and N up to {_MOST_SHARDS:,}")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def holds(self, *names: str) -> bool:
        """Whether the thing with these names falls into this shard.

        Nothing else counts, so a task stays in its shard on every machine, while others come and go.
        """
        draw = int.from_bytes(sha256(json.dumps(names).encode()).digest()[:8])
        return draw % self.total == self.number - 1
