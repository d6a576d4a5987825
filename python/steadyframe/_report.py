"""The closing report of a pipeline or a monitor."""

import json
import sys
from typing import Any, Dict


def printable(text: str) -> str:
    """Python 3.6 prints only ASCII where no locale is set, as is the case under systemd."""
    if getattr(sys.stdout, "encoding", None) not in ("ascii", "ANSI_X3.4-1968"):
        return text
    return text.replace("\N{MICRO SIGN}", "u").encode("ascii", "replace").decode()


class Report:
    """The report of a run that has stopped. `str` gives the text that the command prints."""

    def __init__(self, forms: Dict[str, Any]) -> None:
        self._forms = forms

    @property
    def verdict(self) -> str:
        """The few sentences that sum the run up."""
        return printable(self._forms["verdict"])

    @property
    def missed(self) -> int:
        """How many frames missed either deadline, or were never taken."""
        return int(self._forms["missed"])

    def to_dict(self) -> Dict[str, Any]:
        """Returns the JSON report. docs/reference/report.md describes its fields."""
        return dict(json.loads(self.to_json()))

    def to_json(self) -> str:
        return str(self._forms["json"])

    def to_html(self) -> str:
        """Returns one page with charts, which needs no other file and no network."""
        return str(self._forms["html"])

    def __str__(self) -> str:
        return printable(self._forms["text"])

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"
