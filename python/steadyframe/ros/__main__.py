"""`python -m steadyframe.ros` runs the camera node."""

from ._main import main

main()
