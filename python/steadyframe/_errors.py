"""The package's exceptions. Each message names the cause and the remedy."""

from typing import Optional

from ._report import Report


class Error(Exception):
    """Any error of steadyframe's. A message names an option as a flag: `--hang-limit` is the
    keyword `hang_limit`."""

    #: The report up to the error, if the error ended a run.
    report: Optional[Report] = None


class SettingsError(Error, ValueError):
    """An option is unknown or out of range, or contradicts another."""


class HangError(Error):
    """A call or a kernel outlasted the hang limit. End the process with `os._exit`, because the
    driver's exit handlers may wait for the thread that is stuck."""


class TooManyLoansError(Error):
    """Arrays or frames that you have kept hold all the memory that may be lent. The run goes on."""


class TooManyMissesError(Error):
    """The run ended well, but missed more frames than `max_missed` or `max_consecutive_missed`
    allows."""
