"""An array that is kept stays valid or raises, and nothing crashes the interpreter."""

import copy
import threading
import unittest

import numpy as np
from support import TestCase, fed, grey, in_place, next_with, small

import steadyframe


def level_of(array):
    return int(array[0, 0, 16, 16])


class Arrays(TestCase):
    def test_arrays_are_in_place_and_read_only(self):
        with fed() as run:
            frame = next_with(run, 5)
            arrays = [in_place(frame.tensor), frame.tensor.numpy(), np.asarray(frame.tensor)]
            self.assertEqual(len({array.ctypes.data for array in arrays}), 1)
            self.assertFalse(frame.tensor.numpy().flags.writeable)
            self.assertRaisesRegex(steadyframe.Error, "CPU backend", frame.tensor.cuda)
            self.assertFalse(hasattr(frame.tensor, "__cuda_array_interface__"))

    def test_a_kept_array_never_shows_a_later_frame_even_after_the_run(self):
        with fed() as run:
            view = in_place(next_with(run, 200).tensor)[:, :, 8:]
            for level in range(20):
                self.assertEqual(level_of(in_place(next_with(run, level).tensor)), level)
            self.assertEqual(level_of(view), 200)
        self.assertEqual(run.report.to_dict()["end_to_end_us"]["count"], 21)
        del run
        self.assertEqual(level_of(view), 200)

    def test_keeping_too_many_raises_and_the_run_goes_on(self):
        with fed(max_loans=3) as run:
            kept = [in_place(next_with(run, level).tensor) for level in (1, 2, 3)]
            run.feed(grey(4))
            self.assertRaisesRegex(steadyframe.TooManyLoansError, r"tensor\.copy", next, run)
            self.assertEqual([level_of(array) for array in kept], [1, 2, 3])
            kept.pop()
            self.assertEqual(level_of(next(run).tensor.copy()), 4)

    def test_a_capsule_that_nobody_takes_frees_its_frame(self):
        with fed(max_loans=1) as run:
            for level in range(6):
                version = (1, 0) if level % 2 else None
                next_with(run, level).tensor.__dlpack__(max_version=version)

    def test_the_results_of_a_frame_that_has_ended_raise(self):
        with fed() as run:
            frame = next_with(run, 1)
            tensor = frame.tensor
            next_with(run, 2)
            for use in (frame.rgb, tensor.numpy, tensor.copy, tensor.__dlpack__):
                self.assertRaisesRegex(steadyframe.Error, "has ended", use)
            self.assertRaisesRegex(steadyframe.Error, "has ended", frame.span("a").__enter__)
            self.assertRaises(TypeError, copy.copy, frame)
            self.assertEqual(frame.number, 0)

    def test_a_detached_frame_lasts_until_another_thread_finishes_it(self):
        with fed() as run:
            frame = next_with(run, 1)
            frame.detach()
            next_with(run, 2)
            self.assertEqual(level_of(frame.tensor.copy()), 1)
            thread = threading.Thread(target=frame.finish)
            thread.start()
            thread.join()
            self.assertRaises(steadyframe.Error, frame.rgb)

    def test_a_thread_that_races_the_loop_gets_its_own_frame_or_an_error(self):
        newest = []
        wrong = []

        def read():
            while not run.has_ended:
                try:
                    for frame in newest[-1:]:
                        if level_of(in_place(frame.tensor)) != frame.number % 256:
                            wrong.append(frame)
                except (steadyframe.Error, BufferError):
                    pass

        with fed() as run:
            thread = threading.Thread(target=read)
            thread.start()
            for number in range(300):
                newest[:] = [next_with(run, number % 256)]
        thread.join()
        self.assertEqual(wrong, [])

    @unittest.skipUnless(np.lib.NumpyVersion(np.__version__) >= "2.1.0", "needs NumPy 2.1")
    def test_a_copy_that_dlpack_asks_for_holds_no_frame(self):
        with fed(max_loans=1) as run:
            kept = [np.from_dlpack(next_with(run, it).tensor, copy=True) for it in range(4)]
        self.assertEqual([level_of(array) for array in kept], [0, 1, 2, 3])


class Exits(TestCase):
    def test_arrays_may_die_during_an_exception(self):
        process = self.start_script("""
            def fail(*arrays):
                raise KeyError("mine")

            with fed(max_missed=0, deadline="1ns") as run:
                frame = next_with(run, 1)
                fail(in_place(frame.tensor), frame.tensor.__dlpack__())
        """)
        _, errors = self.assert_exits(process, 1)
        self.assertIn("KeyError: 'mine'", errors)
        self.assertNotIn("TooManyMisses", errors)

    def test_a_run_that_is_never_stopped_still_writes_its_report(self):
        process = self.start_script(
            """
            run = fed(json="report.json")
            kept = in_place(next_with(run, 1).tensor)
            """,
            cwd=str(self.folder),
        )
        self.assert_exits(process, 0)
        self.assertIn("The one frame kept", (self.folder / "report.json").read_text("utf-8"))

    def test_so_does_a_run_that_is_dropped(self):
        next(small(json=self.folder / "report.json"))
        self.assertIn("kept", (self.folder / "report.json").read_text("utf-8"))

    def test_a_child_of_fork_gets_an_error_and_can_exit(self):
        process = self.start_script("""
            with fed() as run:
                frame = next_with(run, 1)
                kept = in_place(frame.tensor)
                if os.fork() == 0:
                    for use in (frame.rgb, run.wait):
                        try:
                            use()
                        except steadyframe.Error as error:
                            print(error)
                    sys.exit(0)
                assert os.wait()[1] == 0
                assert next_with(run, 2).number == 1
        """)
        self.assertEqual(self.assert_exits(process, 0)[0].count("to the parent process"), 2)
