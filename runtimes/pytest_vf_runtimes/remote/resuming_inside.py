"""The sandbox's end of `resuming`. Two threads stand between the platform's streams and the relay's.

It runs on the image's own Python, from 3.8 on.
"""

from __future__ import annotations

import base64
import os
import threading

_CHUNK = 1 << 16


class Pump:
    def __init__(self) -> None:
        self.from_host = os.fdopen(os.dup(0), "rb")
        self.to_host = os.fdopen(os.dup(1), "wb")
        stdin, to_relay = os.pipe()
        self.from_relay, stdout = os.pipe()
        self.to_relay = os.fdopen(to_relay, "wb")
        for standard, pipe in enumerate((stdin, stdout)):
            os.dup2(pipe, standard)
            os.close(pipe)
        self.lock = threading.Lock()
        self.confirmed = 0
        self.unconfirmed = bytearray()
        """The output from the offset `confirmed` on, which the host may yet ask for again."""

    def send(self, offset: int, data: bytes | bytearray) -> None:
        self.to_host.write(b"#%d %s\n" % (offset, base64.b64encode(data)))
        self.to_host.flush()

    def copy_output(self) -> None:
        while data := os.read(self.from_relay, _CHUNK):
            with self.lock:
                self.send(self.confirmed + len(self.unconfirmed), data)
                self.unconfirmed += data

    def copy_input(self) -> None:
        taken = 0
        with self.to_relay:
            for header in self.from_host:
                offset, size, confirmed, again = map(int, header.split())
                data = self.from_host.read(size)
                self.confirm(confirmed, bool(again))
                if offset == taken:  # otherwise it has come twice
                    self.to_relay.write(data)
                    self.to_relay.flush()
                    taken += size

    def confirm(self, offset: int, again: bool) -> None:
        """Forget the output before an offset, and send the rest again if the host asks."""
        with self.lock:
            if offset > self.confirmed:
                del self.unconfirmed[: offset - self.confirmed]
                self.confirmed = offset
            if again:
                for start in range(0, len(self.unconfirmed), _CHUNK):
                    self.send(self.confirmed + start, self.unconfirmed[start : start + _CHUNK])


def main() -> None:
    pump = Pump()
    pump.send(0, b"")  # this tells the host that it may write
    for work in (pump.copy_input, pump.copy_output):
        threading.Thread(target=work, daemon=True).start()
