services:
  main:
    depends_on:
      oracle:
        condition: service_healthy
  oracle:
    image: python:3.12-slim
    working_dir: /tmp
    command: sh -c "echo lantern > word && exec python3 -m http.server 8000"
    healthcheck:
      test: ["CMD", "python3", "-c", "import socket; socket.create_connection(('127.0.0.1', 8000))"]
      interval: 1s
