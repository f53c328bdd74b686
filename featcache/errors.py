"""Errors that users can act on. Anything else that is raised is a bug."""

import difflib
from collections.abc import Iterable


class FeatcacheError(Exception):
    """The work cannot go on; the message gives the cause and the next step."""

    exit_status = 1


class InputError(FeatcacheError, ValueError):
    """An argument, a setting or a file that the user gave is wrong."""

    exit_status = 2


class StoreError(FeatcacheError):
    """The store cannot be read or added to as it is."""


class AbsentError(FeatcacheError, KeyError):
    """There is no such value; the message says why."""

    exit_status = 2

    def __str__(self) -> str:
        return str(self.args[0])


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that is not among `choices`, with the nearest one."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1) or [k for k in known if k == name.lower()]
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{guess} Choose from: {', '.join(known) or 'none'}."
