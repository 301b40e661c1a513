"""Answers every call with one stream. It runs in a container whose network the bare Codex shares."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STREAM = sys.argv[2].encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(STREAM)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
