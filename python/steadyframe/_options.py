"""Turns keywords into the library's flags. The library declares the options, and checks them."""

import datetime
import difflib
import os
from typing import Any, Dict, List, Mapping

import numpy as np

from . import _library
from ._errors import SettingsError

# What joins a tuple's items, where that is no comma. Inside a source or a tensor, a comma would
# begin the next setting.
SEPARATORS = {
    "size": "x",
    "tensor-size": "x",
    "white-balance": ":",
    "level-window": ":",
    "mean": ":",
    "deviation": ":",
}
# Four numbers for these could be in either order.
RECTANGLES = ("crop", "region")
SEQUENCES = (list, tuple, np.ndarray)
BOOLEANS = (bool, np.bool_)


def to_flags(owner: str, keywords: Mapping[str, Any]) -> List[str]:
    """Returns the flags for the keywords of the class `owner`. A value of None is left out."""
    kinds = dict(_library.ABOUT[owner])
    flags = []
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        if name not in kinds:
            raise unknown_keyword(owner, keyword, kinds)
        if value is None:
            continue
        is_boolean = isinstance(value, BOOLEANS)
        if kinds[name] == "switch":
            if not is_boolean:
                raise SettingsError(f"{keyword} is True or False, not {value!r}")
            flags += [f"--{name}"] if value else []
        elif is_boolean and kinds[name] != "on_off":
            raise SettingsError(f"{keyword} takes a value, not {value}: leave it out to have none")
        elif kinds[name] == "repeated":
            flags += [f"--{name}={item}" for item in items_of(name, value)]
        else:
            flags.append(f"--{name}={text_of(name, value)}")
    return flags


def unknown_keyword(owner: str, keyword: str, kinds: Mapping[str, str]) -> SettingsError:
    known = [name.replace("-", "_") for name in kinds]
    nearest = difflib.get_close_matches(keyword, known, n=1, cutoff=0)[0]
    return SettingsError(f"{owner} has no option {keyword!r}. The nearest is {nearest!r}")


def text_of(name: str, value: Any) -> str:
    if isinstance(value, BOOLEANS):
        return "on" if value else "off"
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(microseconds=1)}us"
    if isinstance(value, range) and value.step == 1:
        return f"{value.start}..{value.stop - 1}"
    if not isinstance(value, (*SEQUENCES, range)):
        return str(value)
    if name in RECTANGLES:
        raise SettingsError(f'give {name} as a size with its left and top edge: "640x480+320+120"')
    if name == "branches" and len(value) == 0:
        return "none"
    return SEPARATORS.get(name, ",").join(text_of(name, item) for item in value)


def items_of(name: str, value: Any) -> List[str]:
    """Returns the value of each flag, for an option that can be repeated."""
    if isinstance(value, (list, tuple)):
        if name == "source" and not value:
            raise SettingsError('the list of sources is empty: give one, such as "/dev/video0"')
        if name == "tensor" and not value:
            return ["none"]
        return [text for item in value for text in items_of(name, item)]
    if not isinstance(value, Mapping):
        return [path_of(value) if name == "source" else text_of(name, value)]
    if name == "source":
        if "path" in value:
            return [source_of(dict(value))]
        return items_of(name, [{**as_source(source), "name": key} for key, source in value.items()])
    if name == "tensor":
        if isinstance(value.get("name"), str):
            return [tensor_of(dict(value))]
        return items_of(name, [{**as_tensor(key, own), "name": key} for key, own in value.items()])
    return [f"{key}={text_of(key, item)}" for key, item in value.items()]


def path_of(source: Any) -> str:
    """A number stands for a camera, as it does in OpenCV."""
    return f"/dev/video{source}" if isinstance(source, int) else text_of("source", source)


def as_source(source: Any) -> Dict[str, Any]:
    settings = dict(source) if isinstance(source, Mapping) else {"path": source}
    if "path" not in settings:
        raise SettingsError('a source has no path: add one, as in {"path": "/dev/video0"}')
    return settings


def as_tensor(name: str, settings: Any) -> Dict[str, Any]:
    if not isinstance(settings, Mapping):
        raise SettingsError(
            f'give each tensor by its name, as in {{"detector": {{"size": (416, 416)}}}}: '
            f"{name!r} has no such settings"
        )
    return dict(settings)


def source_of(settings: Dict[str, Any]) -> str:
    name = settings.pop("name", None)
    location = path_of(settings.pop("path"))
    named = f"{name}={location}" if name else location
    # A pipeline has commas of its own, so it takes all the rest, and its settings come before it.
    if location.startswith("gst:"):
        return ",".join([*settings_of(settings), named])
    return ",".join([named, *settings_of(settings)])


def tensor_of(settings: Dict[str, Any]) -> str:
    return ",".join([settings.pop("name"), *settings_of(settings)])


def settings_of(settings: Mapping[str, Any]) -> List[str]:
    """Returns the pieces that follow a source's path or a tensor's name."""
    kinds = dict(_library.ABOUT["Pipeline"])
    pieces = []
    for key, value in settings.items():
        name = key.replace("_", "-")
        if value is None:
            continue
        if kinds.get(name) == "switch":
            pieces += [name] if value else []
        elif kinds.get(name) == "repeated":
            pieces += [f"{name}={item}" for item in items_of(name, value)]
        else:
            pieces.append(f"{name}={text_of(name, value)}")
    return pieces
