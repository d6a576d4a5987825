//! A failed call, and what to do about it.

use std::ffi::CStr;

use super::{CALL_NAMES, Call};
use crate::base::error::{Error, ErrorKind};

/// `Copy`, so that the frame thread can carry it out without allocating.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallError {
    pub(super) call: Call,
    pub(super) stage: Option<u8>,
    pub(super) code: u32,
    pub(super) name: Option<&'static CStr>,
}

impl CallError {
    pub(super) const NOT_FOUND: u32 = 500;
    pub(super) const NOT_READY: u32 = 600;
    pub(super) const CONTEXT_ACTIVE: u32 = 708;
    pub(super) const NOT_SUPPORTED: u32 = 801;

    /// A fault on the GPU, which spoils the context: every later call returns it, so the call that
    /// did is only the messenger.
    pub(crate) fn is_sticky(&self) -> bool {
        matches!(self.code, 214 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
    }

    /// `stages` names the stages by their index.
    pub(crate) fn describe(&self, stages: &[&str]) -> String {
        let summary = self.summary(stages);
        let remedy = self.remedy();
        // A user without rights to the GPU gets one of several codes, which differ by release.
        if self.call == Call::cuInit {
            return format!(
                "{summary}. {remedy}. On a Jetson, first check that you are in the groups `video` \
                 and, where it exists, `render`; after joining one, log in again"
            );
        }
        format!("{summary}. {remedy}")
    }

    /// Without the remedy.
    pub(crate) fn summary(&self, stages: &[&str]) -> String {
        let call = CALL_NAMES[self.call as usize];
        let stage = self.stage.and_then(|stage| stages.get(usize::from(stage)));
        let stage = stage.map(|name| format!("({name})")).unwrap_or_default();
        let name = self.name.map_or("an error".into(), CStr::to_string_lossy);
        format!("{call}{stage} returned {name} ({})", self.code)
    }

    fn remedy(&self) -> &'static str {
        match self.code {
            2 => "Free some GPU memory, or use a smaller frame or tensor",
            34 => "This is the toolkit's stub of libcuda: take its folder off LD_LIBRARY_PATH",
            46 => "Another process has the GPU to itself: end it, or check the compute mode",
            100 | 101 => "No GPU is visible: check CUDA_VISIBLE_DEVICES, or run with --backend cpu",
            209 | 218 | 221 | 222 => {
                "The driver cannot compile our kernels: they need CUDA 10.2, compute capability \
                 5.0 and the driver's libnvidia-ptxjitcompiler"
            }
            801 if self.call == Call::cuMemHostRegister => "Boards before Xavier cannot do this",
            801 if self.call == Call::cuStreamWaitValue32 => "A gate needs CUDA 11.7 or later",
            801 if self.call == Call::cuDeviceGetDevResource => {
                "Confining work needs CUDA 12.4 or later"
            }
            803 | 804 => {
                "The driver's library and its kernel module do not match: reboot, or reinstall it"
            }
            _ if self.is_sticky() => "CUDA cannot recover from this: restart the process",
            _ => "Look for the driver's messages in `sudo dmesg`, or run with --backend cpu",
        }
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::new(ErrorKind::Cuda, error.describe(&[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_codes_that_spoil_the_context_ask_for_a_restart() {
        let asks_for_restart = |code| {
            let error = CallError { call: Call::cuLaunchKernel, stage: None, code, name: None };
            error.describe(&[]).contains("restart the process")
        };
        for code in [226, 700, 719, 721, 810, 911] {
            assert!(asks_for_restart(code), "{code}");
        }
        // These refuse one launch or call, and leave the context usable.
        for code in [1, 701, 720, 801, 900] {
            assert!(!asks_for_restart(code), "{code}");
        }
    }
}
