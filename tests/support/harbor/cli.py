"""The real `harbor run`, on an engine that may have no network and no registry."""

import json
import os
from pathlib import Path

# JOIN is set by the `.env` of a task that has services.
_MAIN = {"network_mode": "${JOIN:-none}"}


def command(tools, home, tasks, *flags, main=None):
    """Return a command and its whole environment.

    The folder `tools` holds harbor and docker-compose. `main` adds to that Compose service of every task.
    """
    plugin = home / "docker/cli-plugins/docker-compose"
    plugin.parent.mkdir(parents=True)
    plugin.symlink_to(Path(tools, "docker-compose").absolute())
    extra = home / "extra.yaml"
    extra.write_text(json.dumps({"services": {"main": _MAIN | (main or {})}}))
    env = {
        **{name: value for name, value in os.environ.items() if name in ("PATH", "DOCKER_HOST")},
        "HOME": str(home),
        "DOCKER_CONFIG": str(home / "docker"),
        "DOCKER_BUILDKIT": "0",
        "COMPOSE_BAKE": "false",
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    words = ["run", "--path", tasks, "--jobs-dir", home / "jobs", "--extra-docker-compose", extra, "--yes"]
    return [Path(tools, "harbor"), *words, *flags], env


def trials(home):
    """Return the results of that command's trials, by task."""
    results = (json.loads(file.read_text()) for file in home.glob("jobs/*/*/result.json"))
    return {Path(result["task_id"]["path"]).name: result for result in results}
