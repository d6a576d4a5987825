//! The findings on NVIDIA's libraries: CUDA's driver, and CUPTI.

use super::finding::{Finding, Reading, Status};
use crate::sys::cupti::{MISSING, explain};
use crate::timing::Board;

/// This joins one group at a time. JetPack 4 has no `render`, and `usermod` would then add neither.
const JOIN_GPU_GROUPS: &str =
    "for group in video render; do sudo usermod -aG $group $USER; done  # then log in again";
/// CUPTI's result code for a process that lacks the rights to profile.
const CUPTI_NEEDS_RIGHTS: u32 = 35;
/// CUPTI's result code when another profiler has subscribed already.
const CUPTI_IS_TAKEN: u32 = 39;

pub(super) fn cuda(board: &Board) -> Finding {
    let reading = match (&board.cuda, &board.cuda_error) {
        (Some(gpu), _) => Reading::new(Status::Fine, gpu),
        (None, Some(error)) => Reading::new(Status::Warning, error),
        (None, None) => Reading::new(Status::Unknown, "not opened"),
    };
    let effect = "Without it frames run on the CPU, many times as slowly";
    let fix = cuda_fix(board.cuda_error.as_deref().unwrap_or_default(), board.is_jetson);
    Finding::new("cuda", Some(reading), effect, fix).if_unknown("steadyframe doctor")
}

/// The error of a failed driver call begins with that call's name. Any other error means that the
/// driver's library could not be loaded.
fn cuda_fix(error: &str, is_jetson: bool) -> &'static str {
    if is_jetson && error.starts_with("cuInit ") {
        JOIN_GPU_GROUPS
    } else if error.starts_with("cu") {
        "sudo dmesg | grep -i -e nvgpu -e nvrm"
    } else if is_jetson {
        "sudo apt install nvidia-l4t-cuda"
    } else {
        "sudo ubuntu-drivers install"
    }
}

/// Returns the finding on a probe of CUPTI. Only `doctor` makes that probe.
pub(crate) fn cupti(probe: Result<String, String>) -> Finding {
    let reading = match probe {
        Ok(library) => Reading::new(Status::Fine, library),
        Err(refusal) => Reading::new(Status::Warning, refusal),
    };
    let effect = "Frames do not need it, but `steadyframe watch` does";
    let fix = cupti_fix(&reading.text);
    Finding::new("cupti", Some(reading), effect, fix)
}

fn cupti_fix(refusal: &str) -> &'static str {
    if refusal.contains(MISSING) {
        "sudo apt install cuda-cupti-VERSION"
    } else if refusal.contains(&explain(CUPTI_NEEDS_RIGHTS)) {
        "sudo steadyframe watch -- PROGRAM"
    } else if refusal.contains(&explain(CUPTI_IS_TAKEN)) {
        "pgrep -a 'nsys|ncu|nvprof'"
    } else {
        "steadyframe watch --cupti FILE -- PROGRAM"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cuda::{OK, Script};
    use crate::{Backend, Pipeline, Source};

    /// Returns the error of a run whose driver answers `call` with `code`.
    fn error_of(call: &'static str, code: u32) -> String {
        let script = Script::new(move |step| if step.text.starts_with(call) { code } else { OK });
        let pipeline = Pipeline::new(Source::synthetic().size(64, 48)).backend(Backend::Cuda);
        pipeline.prepare_with(script.driver()).err().unwrap().to_string()
    }

    fn fix_for(error: &str, is_jetson: bool) -> String {
        cuda(&Board { is_jetson, cuda_error: Some(error.into()), ..Board::default() }).fix.unwrap()
    }

    #[test]
    fn any_failure_to_initialise_names_both_groups_and_a_new_login() {
        for code in [3, 100, 101, 801, 803, 999] {
            let error = error_of("cuInit", code);
            for text in [&error, &fix_for(&error, true)] {
                let is_named = |word: &&str| text.contains(word);
                assert!(["video", "render", "log in again"].iter().all(is_named), "{text}");
            }
            assert!(!fix_for(&error, false).contains("usermod"));
        }
        assert!(error_of("cuInit", 803).contains("do not match"));
    }

    #[test]
    fn other_failures_are_not_blamed_on_the_groups() {
        let error = error_of("cuDevicePrimaryCtxRetain", 999);
        assert!(!error.contains("render"), "{error}");
        assert!(fix_for(&error, true).starts_with("sudo dmesg"));
        assert_eq!(fix_for("no driver is installed", true), "sudo apt install nvidia-l4t-cuda");
    }

    #[test]
    fn each_refusal_of_cupti_has_its_own_fix() {
        for (refusal, start) in [
            (MISSING.into(), "sudo apt install"),
            (explain(35), "sudo steadyframe watch"),
            (explain(40), "sudo steadyframe watch"),
            (explain(39), "pgrep"),
            (explain(15), "steadyframe watch --cupti"),
        ] {
            let fix = cupti(Err(refusal)).fix.unwrap();
            assert!(fix.starts_with(start), "{fix}");
        }
        assert_eq!(cupti(Ok("libcupti.so.12".into())).fix, None);
    }
}
