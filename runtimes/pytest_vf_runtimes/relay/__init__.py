"""The relay, which carries connections and commands over the stdin and stdout of one process in a sandbox.

A sandbox usually has no network and shares no disk with us, yet its agent must reach the model. Every
engine and platform does offer a process's stdin and stdout. So we run a small program of ours in the
sandbox, and the two ends exchange frames over those streams:

    kind (1 byte) | number (4 bytes) | length (4 bytes) | data

The number says which port, connection or command a frame is about, so many can be under way at once.

For example, an agent is to call the model through our server on port 5000 of the host:

    host                                sandbox
    LISTEN 5000              ->         listens on a free port of its loopback, say 41000
                             <-         LISTEN 5000 "41000"
    SPAWN 0 [argv, env]      ->         starts the agent, with http://127.0.0.1:41000 as its base URL
                             <-         OPEN 1 "5000"         the agent has connected
    connects to port 5000
                             <-         DATA 1 "POST /v1/..."
    DATA 1 "HTTP/1.1 200..." ->
                             <-         CLOSE 1
                             <-         STDOUT 0 "Done."
                             <-         EXIT 0 "0"

The agent may take over the sandbox's end, so the host trusts nothing that comes from it. It obeys an OPEN
only for a port that it has sent in a LISTEN. When our process ends, however that happens, the stdin of the
sandbox's end closes and it exits.

There are three layers. Each is a subclass of the one before, at both ends:

    host             sandbox           adds                                  used by
    ports            ports_inside      LISTEN, OPEN, CONNECT, DATA, CLOSE    `Docker`
    command_client   commands_inside   READY, SPAWN, STDIN, STDOUT, ...      `StdioRuntime`
    remote_client    remote_inside     PING, TAKEN, and other users          `RemoteRuntime`

`relayed_runtime` makes a `vf.Runtime` of the last two. It moves files by running `files_inside` as a command.

The files `*_inside.py` are sent as source text, and run on the image's own Python. They may import only the
standard library and the layers before them.
"""
