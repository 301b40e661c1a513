import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # so that `import bot` works under every --import-mode


def pytest_configure(config):
    """The SDKs want a key when the bot is imported, even if the cache has every reply."""
    if config.getoption("vf_cache") or os.environ.get("VF_CACHE"):
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            os.environ[name] = os.environ.get(name) or "not-set"
