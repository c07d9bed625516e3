"""Settings that belong to the whole process, and that a fit changes while it runs."""

import os
import threading
from collections.abc import Callable


class _Settings:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # guards every change
        self.undo: list[Callable[[], None]] = []  # for the changes now in force

    def after_fork(self) -> None:
        """The thread that held the lock, and would have undone its changes, is not in the child."""
        self.lock = threading.RLock()
        while self.undo:
            self.undo.pop()()


SETTINGS = _Settings()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SETTINGS.after_fork)
