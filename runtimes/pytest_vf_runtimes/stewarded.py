"""Another name for `StdioRuntime`, which published plug-ins import."""

from pytest_vf_runtimes.stdio import StdioRuntime

Stewarded = StdioRuntime
