"""Proves that a command's output arrived whole, since the engine's streams have no end marker."""


class EndMark:
    """Finds, in one stream, the mark that the command's shell prints after it, and takes that out."""

    def __init__(self, tag: str) -> None:
        self.command = rf"printf '\036{tag}'"
        self.was_seen = False
        self._mark = f"\036{tag}".encode()
        self._held = b""

    def without_it(self, data: bytes) -> bytes:
        """Give the output in this piece. What may be the start of the mark waits for the next piece."""
        data = self._held + data
        before, mark, after = data.partition(self._mark)
        self.was_seen |= bool(mark)
        data = before + after
        start = data.rfind(self._mark[:1], -len(self._mark))
        if self.was_seen or start < 0 or not self._mark.startswith(data[start:]):
            start = len(data)
        self._held = data[start:]
        return data[:start]
