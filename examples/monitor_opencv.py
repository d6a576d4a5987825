"""Holds an ordinary OpenCV loop to a deadline, and explains each late frame. It needs no GPU.

    pip install opencv-python
    python3 monitor_opencv.py 0    # the first camera; Ctrl-C ends it
    python3 monitor_opencv.py clip.mp4

The loop looks for motion. It prints the frames that have some, and then the report.
"""

import argparse
import contextlib
import sys

import cv2

import steadyframe

# A pixel has changed if it differs by more levels than a sensor's noise explains.
NOISE_LEVELS = 25
# A frame has motion if more than this share of its pixels has changed.
MOTION_SHARE = 0.01


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Monitors an OpenCV loop that looks for motion.")
    parser.add_argument("source", help="a camera's index, or a video file")
    # The loop spends up to a frame period waiting in read(), so the deadline must be longer.
    parser.add_argument("--deadline", default="60ms", help="for one pass of the loop")
    parser.add_argument("--json", help="a file for the report")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    camera = cv2.VideoCapture(int(args.source) if args.source.isdigit() else args.source)
    # A camera's first frame is slow to come, so it is read before the monitor starts.
    has_image, image = camera.read()
    if not has_image:
        sys.exit(f"OpenCV cannot read {args.source}: give a camera's index or a video file")
    previous = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    monitor = steadyframe.Monitor(deadline=args.deadline, json=args.json)
    with contextlib.suppress(KeyboardInterrupt), monitor:
        while True:
            with monitor.frame() as frame:
                with frame.span("capture"):
                    has_image, image = camera.read()
                if not has_image:
                    # The end of the video is no frame, so the report must not count it.
                    frame.discard()
                    break
                with frame.span("detect"):
                    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
                    changed = (cv2.absdiff(grey, previous) > NOISE_LEVELS).mean()
                    previous = grey
                if changed > MOTION_SHARE:
                    print(f"frame {frame.number}: motion in {changed:.0%} of the picture")
    camera.release()
    print(monitor.report)


if __name__ == "__main__":
    main()
