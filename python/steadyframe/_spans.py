"""What the frames of a pipeline, a reader and a monitor have in common: a number, and spans."""

from typing import Optional

from . import _library


class TimedFrame:
    __slots__ = ("__weakref__", "_address", "_facts", "_owner", "_span_name")

    def __init__(self, owner: object, facts: _library.Facts) -> None:
        # The library's frame lives as long as this capsule.
        self._owner = owner
        self._facts = facts
        self._address: int = facts.address
        self._span_name: Optional[bytes] = None

    @property
    def number(self) -> int:
        """The frame's number, from 0, as the log and the report give it. Misses leave gaps."""
        return int(self._facts.number)

    def span(self, name: str) -> "Span":
        """Returns a context that times its body as a span. A late frame is blamed on one span.

        Spans may be nested, and the inner one's time is then not the outer one's.
        """
        return Span(self, str.encode(name, "utf-8", "replace"))

    def finish(self) -> None:
        """Ends the frame now. A frame that has ended stays as it is."""
        _library.check(_library.end(self._address, 0))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.number}>"

    def __reduce__(self) -> str:
        raise TypeError("a frame cannot be copied or pickled: take its results, and pass those on")


class Span:
    __slots__ = ("_frame", "_name", "_outer")

    def __init__(self, frame: TimedFrame, name: bytes) -> None:
        self._frame = frame
        self._name = name

    def __enter__(self) -> None:
        frame = self._frame
        if _library.span(frame._address, self._name) < 0:
            raise _library.last_error()
        self._outer = frame._span_name
        frame._span_name = self._name

    def __exit__(self, *exception: object) -> None:
        frame = self._frame
        frame._span_name = self._outer
        # The frame may have been finished inside the span, which is no error.
        _library.span(frame._address, self._outer)
