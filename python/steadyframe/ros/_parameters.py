"""A node's parameters: the options of a pipeline, and the few that only the node has."""

import array
import difflib
import re
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional
from urllib.parse import unquote

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from .. import _library
from .._errors import SettingsError

NODE_PARAMETERS = {
    "frame_id": "The headers' frame_id: one for all sources, or a list with one for each",
    "camera_info_url": "A calibration for camera_info, or a list with one for each source",
    "allow_unknown_parameters": "Warn of a parameter that is not known, rather than stop",
}
# These give the consumer frames that have no picture, or no results at all.
UNSUPPORTED_OPTIONS = ("early", "tell_overdue")
FED_SOURCE = re.compile(r"--source=([\w-]+=)?fed(-in-place)?(,|$)")


def option_names() -> List[str]:
    names = (name.replace("-", "_") for name, _ in _library.ABOUT["Pipeline"])
    return [name for name in names if name not in UNSUPPORTED_OPTIONS]


def overrides_of(node: Node) -> Dict[str, Any]:
    """Returns all that the node was given, declared or not.

    rclpy's public way to these would declare a subclass's parameters before the subclass can.
    """
    return dict(node._parameter_overrides)


def declare(node: Node) -> Dict[str, Any]:
    """Declares the parameters, and returns those that have a value.

    YAML's nested keys arrive as dotted names, such as `control.gain`. They become dictionaries.
    """
    help_texts = {name.replace("-", "_"): text for name, text in _library.ABOUT["help"]}
    help_texts = {**{name: help_texts[name] for name in option_names()}, **NODE_PARAMETERS}
    nested = [name for name in overrides_of(node) if name.partition(".")[0] in help_texts]
    nested = [name for name in nested if "." in name]

    values: Dict[str, Any] = {}
    for name in [*help_texts, *nested]:
        # The type is open, because YAML makes a number of `30` and a boolean of `off`.
        descriptor = ParameterDescriptor(
            description=help_texts.get(name, ""), read_only=True, dynamic_typing=True
        )
        value = node.declare_parameter(name, None, descriptor).value
        # A launch file has no way to leave a parameter out but an empty text.
        if value is not None and value != "":
            insert(values, name, list(value) if isinstance(value, array.array) else value)
    return values


def insert(values: Dict[str, Any], name: str, value: Any) -> None:
    *parents, last = name.split(".")
    for parent in parents:
        values = values.setdefault(parent, {})
        if not isinstance(values, dict):
            raise SettingsError(f"both {parent} and {name} are given: leave one of them out")
    values[last] = value


def unknown(node: Node) -> List[str]:
    """Returns a message for each parameter that was given and has not been declared."""
    known = [*option_names(), *NODE_PARAMETERS]
    messages = []
    for name in overrides_of(node):
        if name in UNSUPPORTED_OPTIONS:
            messages.append(f"the node publishes only whole frames: leave out {name}")
        # A publisher declares its own QoS parameters, and does so later.
        elif not node.has_parameter(name) and not name.startswith("qos_overrides."):
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            messages.append(f"the node has no parameter {name!r}. The nearest is {nearest!r}")
    return messages


def unused_qos_overrides(node: Node) -> List[str]:
    """Call this once the publishers have been made."""
    given = (name for name in overrides_of(node) if name.startswith("qos_overrides."))
    return [name for name in given if not node.has_parameter(name)]


def refuse_fed_sources(flags: Iterable[str]) -> None:
    if any(FED_SOURCE.match(flag) for flag in flags):
        raise SettingsError("nothing would feed that source: give a camera, a stream or a file")


def namespaces_of(sources: List[str]) -> List[str]:
    """Returns the prefix of each source's topics. The only source of a node has none."""
    if len(sources) == 1:
        return [""]
    names = []
    for index, source in enumerate(sources):
        is_name = re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", source)
        names.append(re.sub("[-_]+", "_", source) if is_name else f"camera{index}")
    for name in names:
        if names.count(name) > 1:
            raise SettingsError(f"two sources would publish under {name}/: rename one of them")
    return names


def for_each_source(name: str, value: Any, sources: List[str]) -> List[Optional[str]]:
    """Returns a text or None for each source, from one value, a list, or one for each name."""
    if isinstance(value, dict):
        strangers = [key for key in value if key not in sources]
        if strangers:
            raise SettingsError(f"{name}.{strangers[0]} is for no source: use one of {sources}")
        values = [value.get(source) for source in sources]
    elif isinstance(value, list):
        if len(value) != len(sources):
            raise SettingsError(f"{name} has {len(value)} entries: give one for each of {sources}")
        values = value
    else:
        values = [value] * len(sources)
    if not all(item is None or isinstance(item, str) for item in values):
        raise SettingsError(f"{name} is a text, not {value!r}: put it in quotes")
    return [item or None for item in values]


def path_of(url: str) -> Path:
    """Resolves a `camera_info_url`, which may also be a plain path."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return Path(url).expanduser()
    if scheme.lower() == "file":
        return Path(unquote(rest))
    if scheme.lower() != "package":
        raise SettingsError(f"camera_info_url {url!r} must be a path, file:// or package://")

    from ament_index_python.packages import get_package_share_directory

    package, _, inside = rest.partition("/")
    try:
        return Path(get_package_share_directory(package), inside)
    except (KeyError, OSError, ValueError):
        raise SettingsError(
            f"camera_info_url names the package {package!r}, which is not found: source its "
            "workspace, or give the file's path"
        ) from None
