"""The sandbox's end of the relay: listens on loopback, and carries connections over stdin and stdout.

It runs on the image's own Python, from 3.7 on, so it uses only old syntax and the standard library.
Every episode waits for its start. So it imports the C modules behind `signal` and `socket`, which themselves
are slow to load, above all in an image that has no bytecode.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import os
import selectors
import struct

HEADER = struct.Struct("!BII")  # kind, a host port or a connection's number, length of the data
LISTEN, OPEN, DATA, CLOSE, CONNECT = range(5)
CHUNK = 1 << 16


class PortServer:
    """One loop that waits on stdin and on every socket.

    Each is registered with a pair: the method to call when it is ready, and that method's first argument.
    """

    def __init__(self) -> None:
        # Moved aside, since programs write their logs to /proc/1/fd/1.
        self.input = os.dup(0)
        self.output = os.fdopen(os.dup(1), "wb")
        for standard in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), standard)
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.input, selectors.EVENT_READ, (self.from_host, 0))
        self.received = bytearray()
        self.connections: dict[int, tuple[socket.socket, bytearray]] = {}
        """By number: the socket, and the host's data that it has yet to take."""
        self.closing: set[int] = set()
        """The connections that the host has closed. Each ends once it has taken all its data."""
        self.opened = 0

    def run(self) -> None:
        while True:
            for key, events in self.selector.select():
                callback, subject = key.data
                callback(subject, events)

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        self.output.write(HEADER.pack(kind, number, len(data)) + data)
        self.output.flush()

    def from_host(self, _: int, events: int) -> None:
        """Read from stdin, and handle the frames that are complete. Exit if the host is gone."""
        data = os.read(self.input, CHUNK)
        if not data:
            os._exit(0)
        self.received += data
        while len(self.received) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self.received)
            end = HEADER.size + size
            if len(self.received) < end:
                return
            self.handle(kind, number, bytes(self.received[HEADER.size : end]))
            del self.received[:end]

    def handle(self, kind: int, number: int, data: bytes) -> None:
        """Act on one frame from the host."""
        if kind == LISTEN:
            listener = socket.socket()
            listener.bind(("127.0.0.1", 0))
            listener.listen(128)
            self.selector.register(listener, selectors.EVENT_READ, (self.accept, (listener, number)))
            self.send(LISTEN, number, str(listener.getsockname()[1]).encode())
        elif kind == CONNECT:
            self.connect(number, int(data))
        elif number in self.connections:
            connection, unsent = self.connections[number]
            unsent += data
            if kind == CLOSE:
                self.closing.add(number)
            self.selector.modify(
                connection, selectors.EVENT_READ | selectors.EVENT_WRITE, (self.transfer, number)
            )

    def accept(self, subject: tuple[socket.socket, int], events: int) -> None:
        listener, host_port = subject
        try:
            descriptor, _ = listener._accept()  # type: ignore[attr-defined]
        except OSError:
            return
        self.opened += 1
        self.adopt(self.opened, socket.socket(fileno=descriptor))
        self.send(OPEN, self.opened, str(host_port).encode())

    def connect(self, number: int, port: int) -> None:
        try:
            connection = socket.socket()
            connection.settimeout(2)
            connection.connect(("127.0.0.1", port))
            self.adopt(number, connection)
        except OSError:
            self.send(CLOSE, number)

    def adopt(self, number: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connections[number] = (connection, bytearray())
        self.selector.register(connection, selectors.EVENT_READ, (self.transfer, number))

    def transfer(self, number: int, events: int) -> None:
        """Move what a connection is ready to take or give, and close it if either side has ended."""
        connection, unsent = self.connections[number]
        try:
            if events & selectors.EVENT_WRITE:
                del unsent[: connection.send(unsent[:CHUNK])]
                if not unsent:
                    self.selector.modify(connection, selectors.EVENT_READ, (self.transfer, number))
            if events & selectors.EVENT_READ:
                data = connection.recv(CHUNK)
                if not data:
                    raise ConnectionError
                self.send(DATA, number, data)
            if unsent or number not in self.closing:
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self.selector.unregister(connection)
        connection.close()
        del self.connections[number]
        self.closing.discard(number)
        self.send(CLOSE, number)


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # as process 1 it inherits every orphan
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    PortServer().run()
