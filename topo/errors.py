class TestbedError(RuntimeError):
    """The testbed, or a process beside it, could not do what was asked. The message says why."""

    __test__ = False  # Not a test, whatever pytest makes of its name.
