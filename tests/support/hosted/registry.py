"""Stands in for a registry that gives out tokens, as Docker Hub does. It holds configs, and no layers."""

import json
from hashlib import sha256

from aiohttp import BasicAuth, web

LOGIN = ("me", "dummy-registry-password")
CONFIGS = {
    "own": {},
    "private": {"User": "7"},
    "app": {
        "Env": ["PATH=/opt/tools:/usr/bin:/bin", "HOME=/srv", "MODE=a b=$c", "KEPT=image"],
        "WorkingDir": "/root",
        "User": "agent",
        "Entrypoint": ["/start"],
    },
}


class Registry:
    def __init__(self, app):
        self._documents, self._tags = {}, {}
        self.pulls = 0
        for name, config in CONFIGS.items():
            entries = [self._entry({"User": "wrong"}, "arm64"), self._entry(config, "amd64")]
            self._tags[name] = self._store({"manifests": entries})
        app.router.add_get("/v2/{name}/{kind:manifests|blobs}/{reference}", self.get)
        app.router.add_get("/token", self.token)

    def _store(self, document):
        data = json.dumps(document).encode()
        digest = f"sha256:{sha256(data).hexdigest()}"
        self._documents[digest] = data
        return digest

    def _entry(self, config, architecture):
        manifest = {"config": {"digest": self._store({"config": config})}}
        return {"digest": self._store(manifest), "platform": {"os": "linux", "architecture": architecture}}

    async def token(self, request):
        scope = request.query["scope"]
        if "private" in scope and request.headers.get("Authorization") != BasicAuth(*LOGIN).encode():
            scope = "none"
        return web.json_response({"token": scope})

    async def get(self, request):
        name, kind, reference = request.match_info.values()
        if request.headers.get("Authorization") != f"Bearer repository:{name}:pull":
            challenge = f'Bearer realm="{request.url.origin()}/token",service="test"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        digest = self._tags.get(name) if reference == "1" else reference
        if digest not in self._documents or "image.index" not in request.headers["Accept"]:
            return web.Response(status=404)
        self.pulls += (request.method, kind) == ("GET", "manifests")
        return web.Response(body=self._documents[digest], headers={"Docker-Content-Digest": digest})
