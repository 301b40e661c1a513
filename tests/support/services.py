"""Apps that run in a process of their own, and know nothing of pytest-vf."""

import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from support.model_server import Reply
from support.sandboxes import program

OPENAI_FOR_NODE = "6.49.0"

NODE_PROGRAM = """
import OpenAI from "openai";

await new OpenAI().chat.completions.create({
  model: "small",
  messages: [{ role: "user", content: process.argv[2] }],
});
"""

NODE_SERVICE = """
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import OpenAI from "openai";

const client = new OpenAI({ maxRetries: 0 });
const complete = (request) => client.chat.completions.create({ model: "small", ...request });
const ORDERS = { "A-17": "shipped, and due on Friday", "B-42": "lost by the carrier" };
const parameters = { type: "object", properties: { order: { type: "string" } } };
const names = ["lookup_order", "refund_order"];
const tools = names.map((name) => ({ type: "function", function: { name, parameters } }));

async function handle(request, response) {
  if (request.url === "/health") return response.end("ok");
  const messages = [
    { role: "system", content: "Refund an order only if it is lost." },
    { role: "user", content: (await json(request)).text },
  ];
  if (request.url === "/stream") {
    for await (const chunk of await complete({ messages, stream: true })) {
      response.write(chunk.choices[0]?.delta.content ?? "");
    }
    return response.end();
  }
  for (;;) {
    const reply = (await complete({ messages, tools })).choices[0].message;
    if (!reply.tool_calls) return response.end(JSON.stringify({ text: reply.content }));
    messages.push(reply);
    for (const call of reply.tool_calls) {
      const content = ORDERS[JSON.parse(call.function.arguments).order];
      messages.push({ role: "tool", tool_call_id: call.id, content });
    }
  }
}

createServer((request, response) =>
  handle(request, response).catch(() => response.end(JSON.stringify({ text: "Sorry." }))),
).listen({ fd: Number(process.argv[2].replace("--fd=", "")) });
"""

PLAIN_SERVICE = """
import json, os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

def complete(messages):
    body = json.dumps({"model": "small", "messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urlopen(request))["choices"][0]["message"]

class Handler(BaseHTTPRequestHandler):
    def do_GET(self, text="ok"):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"text": text}).encode())

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["text"]
        messages = [{"role": "system", "content": "Refund an order only if it is lost."}]
        messages.append({"role": "user", "content": text})
        while (reply := complete(messages)).get("tool_calls"):
            result = "due on Friday" if "A-17" in text else "lost"
            [call] = reply["tool_calls"]
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        self.do_GET(reply["content"])

server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
"""It needs only the standard library, which is all that the test image has."""


def shop_agent(call):
    """Does as the prompt of environments/web_service asks. The model `weak` refunds every order."""
    order = re.search(r"[AB]-\d+", call.prompt)
    if not order:
        return "It takes 5 working days."
    is_careful = call.body["model"] != "weak" and "only if it is lost" in call.messages[0]["content"]
    steps = ["lookup_order"] if is_careful and order[0] == "A-17" else ["lookup_order", "refund_order"]
    if call.turn < len(steps):
        return Reply(calls=[(steps[call.turn], {"order": order[0]})])
    return "It is due on Friday."


@cache
def node_modules():
    """A folder with OpenAI's npm package, which is installed once for each machine."""
    program("node")
    folder = Path(tempfile.gettempdir(), f"vf-test-openai-{OPENAI_FOR_NODE}-{os.getuid()}")
    command = [program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={folder}"]
    with FileLock(f"{folder}.lock"):
        if not (folder / "package-lock.json").exists():
            subprocess.run([*command, f"openai@{OPENAI_FOR_NODE}"], check=True)
    return folder / "node_modules"
