"""The test kit: Listory inside an application's tests, with no server (docs/test-kit.md)."""

from listory.testing.imports import listorys_pipeline

with listorys_pipeline():
    from listory.testing.clock import SandboxClock
    from listory.testing.sandbox import Sandbox

__all__ = ["Sandbox", "SandboxClock"]
