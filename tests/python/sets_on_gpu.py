"""Frame sets on a GPU, with PyTorch. `make test-gpu` runs this."""

import unittest

import torch

import steadyframe

STEREO = {
    "source": ["synthetic", "synthetic"],
    "backend": "cuda",
    "size": (1280, 720),
    "fps": 60,
    "tensor_memory": "device",
    "sync_tolerance": "1ms",
    "sync_timeout": "60s",
    "deadline": "1h",
}


class SetsOnGpu(unittest.TestCase):
    def setUp(self):
        torch.zeros(1, device="cuda").equal(torch.zeros(1, device="cuda"))

    def test_both_tensors_of_a_set_are_read_in_place_and_show_the_same_moment(self):
        previous = None
        with steadyframe.Pipeline(frames=200, **STEREO) as run:
            for frames in run.sets():
                left, right = (torch.from_dlpack(frame.tensor) for frame in frames)
                self.assertEqual(left.data_ptr(), frames[0].tensor.device_address)
                self.assertTrue(left.equal(right))
                # The scene moves, so frames of different moments would differ.
                self.assertFalse(previous is not None and left.equal(previous))
                previous = left.clone()
                del left, right
        self.assertGreater(run.report.to_dict()["sets"]["complete"], 100)

    def test_a_set_stays_unchanged_until_slow_work_on_a_stream_has_read_it(self):
        stream = torch.cuda.Stream()
        copies = []
        with steadyframe.Pipeline(frames=120, **STEREO) as run, torch.cuda.stream(stream):
            for frames in run.sets():
                tensors = [torch.from_dlpack(frame.tensor) for frame in frames]
                before = frames[0].tensor.copy()
                # This spins for about 100 ms, in which six newer sets come.
                torch.cuda._sleep(200_000_000)
                copies.append((before, [tensor.clone() for tensor in tensors]))
                del tensors
                frames.finish_on(stream)
        stream.synchronize()
        self.assertGreater(len(copies), 5)
        for before, after in copies:
            for tensor in after:
                self.assertTrue(tensor.cpu().equal(torch.from_numpy(before)))
        spans = [span["name"] for span in run.report.to_dict()["loans"]["spans"]]
        self.assertIn("work on the stream", spans)


if __name__ == "__main__":
    unittest.main()
