"""Becomes a command, and leaves a child that answers each of its model calls with one stream.

A container with a network of its own reaches no model outside. The start of this program counts towards the
bare run, so it imports nothing that takes time.
"""

import _socket
import os
import sys

port, stream, *command = sys.argv[1:]
listener = _socket.socket()
listener.bind(("127.0.0.1", int(port)))
listener.listen()
if os.fork():
    os.execv("/bin/sh", command)
while True:
    descriptor, _ = listener._accept()
    with os.fdopen(descriptor, "rb") as request:
        length = 0
        while line := request.readline().strip().lower():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        request.read(length)
        os.write(descriptor, f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{stream}".encode())
