"""Turns the library's account of a source into a level, a message and values for /diagnostics."""

import collections
import time
from typing import Any, Deque, Dict, Optional, Tuple

from diagnostic_msgs.msg import DiagnosticStatus

# A miss shows in the level for so many seconds.
WINDOW = 5.0
# A rate below this share of the expected one is a warning, although no frame may be missed.
LOWEST_SHARE_OF_RATE = 0.8
# Fewer frames than this are too few to say that most frames are missed.
FEWEST_FRAMES_FOR_ERROR = 10
# A source or a topic may take so many seconds to start before its silence is an error.
LONGEST_START = 5.0
NOT_MEASURED = "not measured"

# What `Health` in src/report/live/health.rs has.
Health = Dict[str, Any]


class Assessment:
    """Judges one source, by its latest counts and those of the last few seconds."""

    def __init__(self) -> None:
        # Each entry has a time, and the counts then of all frames and of the missed ones.
        self._counts: Deque[Tuple[float, int, int]] = collections.deque([(0.0, 0, 0)])
        self._started_at = time.monotonic()
        self._unmatched = 0
        self._unmatched_at: Optional[float] = None

    def judge(self, health: Health, now: float) -> Tuple[bytes, str]:
        """Returns the level and the message."""
        total, missed = self._recent_counts(health, now)
        unmatched = self._recent_unmatched(health, now)
        kind, text = health["status"]["kind"], health["status"]["text"]
        if kind == "unmatched" and unmatched is not None:
            # While another source is silent, this one's frames are still published.
            is_published = unmatched["reason"] == "source_silent"
            level = DiagnosticStatus.WARN if is_published else DiagnosticStatus.ERROR
            return level, f"{text} {describe_unmatched(unmatched)}"
        if kind in ("trouble", "untaken"):
            is_starting = health["frames"]["total"] == 0 and now < self._started_at + LONGEST_START
            return DiagnosticStatus.WARN if is_starting else DiagnosticStatus.ERROR, text

        if missed > 0:
            sentences = [f"{missed} of the last {total} frames missed."]
            if unmatched is not None:
                sentences.append(describe_unmatched(unmatched))
            elif health["incident"] is not None:
                sentences.append(describe_incident(health["incident"]))
            is_failing = total >= FEWEST_FRAMES_FOR_ERROR and 2 * missed > total
            level = DiagnosticStatus.ERROR if is_failing else DiagnosticStatus.WARN
            return level, " ".join(sentences)
        if unmatched is not None:
            return DiagnosticStatus.WARN, describe_unmatched(unmatched)
        fps, expected = health["fps"], health["expected_fps"]
        if kind == "live" and fps and expected and fps < LOWEST_SHARE_OF_RATE * expected:
            return DiagnosticStatus.WARN, f"Frames come at {fps:.1f} fps, not at {expected:.1f}."
        if kind == "live":
            text = "Frames are on time." if health["frames"]["total"] else "No frame has come yet."
        return DiagnosticStatus.OK, text

    def _recent_counts(self, health: Health, now: float) -> Tuple[int, int]:
        total, missed = health["frames"]["total"], health["missed"]
        self._counts.append((now, total, missed))
        while self._counts[1][0] <= now - WINDOW:
            self._counts.popleft()
        _, total_before, missed_before = self._counts[0]
        recent_missed = max(0, missed - missed_before)
        # A loan is counted when it ends, which can be in a later window than its frame.
        return max(total - total_before, recent_missed), recent_missed

    def _recent_unmatched(self, health: Health, now: float) -> Optional[Dict[str, Any]]:
        sets = health["sets"]
        if sets is not None and sets["unmatched"] > self._unmatched:
            self._unmatched = sets["unmatched"]
            self._unmatched_at = now
        if self._unmatched_at is None or now >= self._unmatched_at + WINDOW:
            return None
        return dict(sets["latest"])


def describe_unmatched(unmatched: Dict[str, Any]) -> str:
    return f"No partner: {unmatched['explanation']}."


def describe_incident(incident: Dict[str, Any]) -> str:
    culprit = "" if incident["main_culprit"] is None else f"; {incident['main_culprit']}"
    return f"Latest cause: {incident['cause']}, {incident['delay']}{culprit}."


def values_of(health: Health) -> Dict[str, object]:
    """Returns the keys and values of a status. Its keys are the same from one to the next."""
    frames = health["frames"]
    values = {
        "rate_hz": number(health["fps"], 1),
        "expected_rate_hz": number(health["expected_fps"], 1, "not known"),
        **times_of("latency", health["latency_us"]),
        "deadline_ms": number(health["deadline_us"] / 1e3, 3),
        "frames": frames["total"],
        "missed": health["missed"],
        **{fate: frames[fate] for fate in ("late", "skipped", "lost", "corrupt", "failed")},
    }
    if health["has_loans"]:
        values.update(times_of("end_to_end", health["end_to_end_us"]))
        values["end_to_end_deadline_ms"] = number(health["end_to_end_deadline_us"] / 1e3, 3)
        values["late_end_to_end"] = health["late_end_to_end"]
        values["not_taken"] = health["not_taken"]
    sets = health["sets"]
    if sets is not None:
        skew = sets["skew_p50_us"]
        values["complete_sets"] = sets["complete"]
        values["skew_p50_ms"] = number(None if skew is None else skew / 1e3, 3)
        values["unmatched"] = sets["unmatched"]
        values["unmatched_reason"] = (sets["latest"] or {}).get("reason", "")
        values["unmatched_remedy"] = (sets["latest"] or {}).get("remedy", "")
    incident = health["incident"] or {}
    for key in ("cause", "delay", "explanation", "remedy"):
        values[key] = incident.get(key, "")
    values["culprit"] = "; ".join(incident.get("culprits", ()))
    values["incident_time"] = incident.get("time", "")
    return values


def times_of(name: str, times_us: Optional[Dict[str, float]]) -> Dict[str, str]:
    return {
        f"{name}_{figure}_ms": number(None if times_us is None else times_us[figure] / 1e3, 3)
        for figure in ("p50", "max")
    }


def number(value: Optional[float], decimals: int, otherwise: str = NOT_MEASURED) -> str:
    return otherwise if value is None else f"{value:.{decimals}f}"
