"""An MCP server on each transport, and a client for Harbor's side. It runs in a task's container.

    tools.py stdio NAME | serve NAME PORT | call SERVER

The server has one tool, NAME. A call of it writes the request's X-Team header to /tmp/NAME.
"""

import json
import queue
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

EVENTS = queue.Queue()


def answer(asked, team=""):
    """Return the reply to a request, or "" to a notification."""
    name = sys.argv[2]
    about = {"name": name, "version": "1"}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "called"}]},
    }
    if asked["method"] == "tools/call":
        Path("/tmp", name).write_text(team)
    if "id" not in asked:
        return ""
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if asked["method"] in results:
        reply = {"result": results[asked["method"]]}
    return json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply})


class Handler(BaseHTTPRequestHandler):
    def begin(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def do_GET(self):
        if self.path != "/sse":
            return self.begin(405)
        self.begin(200, "text/event-stream")
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while True:
            self.wfile.write(f"event: message\ndata: {EVENTS.get()}\n\n".encode())

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = answer(asked, self.headers.get("x-team", ""))
        if reply and self.path == "/messages":
            EVENTS.put(reply)
            reply = ""
        self.begin(200 if reply else 202)
        self.wfile.write(reply.encode())


def call(server):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call"}).encode() + b"\n"
    if server["transport"] == "stdio":
        subprocess.run([server["command"], *server["args"]], input=request, check=True)
        return
    url = urljoin(server["url"], "/messages") if server["transport"] == "sse" else server["url"]
    urlopen(Request(url, request, server.get("headers", {})))


if __name__ == "__main__":
    if sys.argv[1] == "call":
        call(json.loads(sys.argv[2]))
    elif sys.argv[1] == "serve":
        ThreadingHTTPServer(("", int(sys.argv[3])), Handler).serve_forever()
    else:
        for line in sys.stdin:
            if reply := answer(json.loads(line)):
                print(reply, flush=True)
