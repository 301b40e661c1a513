"""Reads how an image starts its processes from its registry, since hosted platforms do not pass that on."""

import json
import re
from typing import Any
from urllib.parse import urlsplit

import requests
from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict

from pytest_vf.extend import make_once
from pytest_vf_runtimes.conventions import short_hash

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_SECONDS = 30


class ImageConfig(BaseModel):
    """The ENV, WORKDIR, USER and ENTRYPOINT of an image."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    env: dict[str, str] = {}
    workdir: str | None = None
    user: str | None = None
    entrypoint: list[str] = []


def read_config(image: str) -> ImageConfig:
    """Return the config of an image for linux/amd64. Raise `OSError` or `ValueError` if it cannot be read."""
    index, repository, reference = split_name(image)
    with _Repository(index, repository) as registry:
        # Docker Hub counts each GET of a manifest as a pull, but no HEAD.
        digest = registry.ask("HEAD", f"manifests/{reference}").headers.get("Docker-Content-Digest")
        if digest:
            path = user_cache_path("pytest-vf") / "images" / short_hash(f"{index}/{repository}@{digest}")
            make_once(path, lambda draft: draft.write_text(json.dumps(registry.config(digest))))
            config = json.loads(path.read_text())
        else:
            config = registry.config(reference)
    pairs = (entry.partition("=") for entry in config.get("Env") or ())
    return ImageConfig(
        env={name: value for name, _, value in pairs},
        workdir=config.get("WorkingDir") or None,
        user=config.get("User") or None,
        entrypoint=config.get("Entrypoint") or [],
    )


def split_name(image: str) -> tuple[str, str, str]:
    """Return an image's registry, its repository, and its digest or tag, with Docker's defaults."""
    name, _, digest = image.partition("@")
    index, slash, rest = name.partition("/")
    if not (slash and re.search(r"[.:]|^localhost$", index)):
        index = "docker.io"
        rest = name
    if index == "index.docker.io":
        index = "docker.io"
    repository, _, tag = rest.partition(":")
    if index == "docker.io" and "/" not in repository:
        repository = f"library/{repository}"
    return index, repository, digest or tag or "latest"


class _Repository(requests.Session):
    """One repository of a registry, by the OCI distribution API."""

    def __init__(self, index: str, name: str) -> None:
        super().__init__()
        scheme = "http" if _LOOPBACK.fullmatch(index) else "https"
        host = "registry-1.docker.io" if index == "docker.io" else index
        self._index = index
        self._scope = f"repository:{name}:pull"
        self._url = f"{scheme}://{host}/v2/{name}"
        self.headers["Accept"] = ", ".join(_MANIFEST_TYPES)

    def config(self, reference: str) -> Any:
        manifest = self.ask("GET", f"manifests/{reference}").json()
        for entry in manifest.get("manifests", ()):
            if {"os": "linux", "architecture": "amd64"}.items() <= entry.get("platform", {}).items():
                manifest = self.ask("GET", f"manifests/{entry['digest']}").json()
                break
        if "config" not in manifest:
            raise ValueError("it has no manifest for linux/amd64")
        return self.ask("GET", f"blobs/{manifest['config']['digest']}").json().get("config") or {}

    def ask(self, method: str, path: str) -> requests.Response:
        reply = self.request(method, f"{self._url}/{path}", timeout=_SECONDS)
        if reply.status_code == 401:
            self._sign_in(reply.headers.get("WWW-Authenticate", ""))
            reply = self.request(method, f"{self._url}/{path}", timeout=_SECONDS)
        reply.raise_for_status()
        return reply

    def _sign_in(self, challenge: str) -> None:
        """Answer a challenge with what `docker login` stored for this registry, or else anonymously."""
        login = _login_for(self._index)
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            self.auth = login
            return
        realm = fields.get("realm", "")
        if not (realm.startswith("https://") or _LOOPBACK.fullmatch(urlsplit(realm).netloc)):
            raise ValueError("its registry asks for a sign-in without TLS")
        query = {"service": fields.get("service"), "scope": self._scope}
        reply = requests.get(realm, query, auth=login, timeout=_SECONDS)
        reply.raise_for_status()
        answer = reply.json()
        self.headers["Authorization"] = f"Bearer {answer.get('token') or answer.get('access_token')}"


def _login_for(index: str) -> tuple[str, str] | None:
    from docker import auth, errors

    try:
        stored = auth.load_config().resolve_authconfig(index) or {}
    except errors.DockerException:  # a broken credential helper should not keep us from a public image
        return None
    fields = {name.lower(): value for name, value in stored.items()}  # a helper's keys are capitalised
    return (fields["username"], fields["password"]) if fields.get("password") else None
