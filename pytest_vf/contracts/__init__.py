"""The tests that every runtime and every harness must pass. See docs/how-to/extending.md."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.harness_contract", f"{__name__}.runtime_contract")

from pytest_vf.contracts.harness_contract import HarnessContract  # noqa: E402
from pytest_vf.contracts.runtime_contract import RuntimeContract  # noqa: E402

__all__ = ["HarnessContract", "RuntimeContract"]
