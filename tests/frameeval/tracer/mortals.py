"""Objects that note their own death in a log."""

import weakref


class Mortal:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("dropped")


class Holder:
    def __init__(self, item):
        self.item = item


def mortal_by_reference(log):
    """Its callback is the only sign of it."""
    weakref.finalize(made := Holder(0), log.append, "dropped")
    return made
