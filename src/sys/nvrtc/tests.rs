//! Tests of the search for NVRTC, with real compilers in toolkits that the loader does not know.
//! `scripts/check_own_work.sh` lays them out as `cuda-10.2` and `cuda-13.0`, and makes the second
//! the default, `cuda`.

use super::*;

const CUDA_10_2: Release = Release::new(10, 2);
const CUDA_13_0: Release = Release::new(13, 0);

fn choose(capability: u32, driver: Release) -> Result<Compiler> {
    let prefix = std::env::var_os("STEADYFRAME_TEST_TOOLKITS").expect("run `make test-own`");
    let prefix = Path::new(&prefix);
    // The default toolkit comes first, as it would if it were in the loader's cache.
    let mut files: Vec<_> = toolkit_files(prefix, driver).collect();
    files.reverse();
    Compiler::choose(files.into_iter(), prefix, capability, driver).map(Option::unwrap)
}

fn compile(compiler: &Compiler, source: &str) -> String {
    let source = CString::new(source).unwrap();
    let header = CString::new(include_str!("../../../include/steadyframe.cuh")).unwrap();
    let source = SourceFile { name: c"test.cu", text: &source };
    let header = SourceFile { name: c"steadyframe.cuh", text: &header };
    compiler.compile(source, header, &[]).unwrap().into_string().unwrap()
}

mod toolkits_off_the_path {
    use super::*;

    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn cuda_13_finds_its_built_ins_and_the_headers_that_it_moved() {
        let compiler = choose(110, CUDA_13_0).unwrap();
        let ptx = compile(&compiler, include_str!("../../../tests/kernels/libraries.cu"));
        assert!(ptx.contains(".target sm_110"));
    }

    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn cuda_10_2_cannot_find_its_built_ins_and_the_error_names_their_folder() {
        let prefix = PathBuf::from(std::env::var_os("STEADYFRAME_TEST_TOOLKITS").unwrap());
        let file = prefix.join("cuda-10.2/lib64/libnvrtc.so.10.2");
        let refusal = Compiler::choose([file].into_iter(), &prefix, 87, CUDA_10_2);
        let message = refusal.err().unwrap().to_string();
        assert!(message.contains("cuda-10.2/lib64 on LD_LIBRARY_PATH"), "{message}");
    }

    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn a_compiler_that_has_dropped_the_gpu_is_not_blamed_on_the_kernel() {
        let message = choose(53, CUDA_13_0).err().unwrap().to_string();
        assert!(message.contains("NVRTC 13.0") && message.contains("cuda-nvrtc"), "{message}");
    }

    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn a_compiler_that_is_newer_than_the_driver_is_the_last_resort() {
        assert_eq!(choose(87, Release::new(12, 6)).unwrap().release(), CUDA_13_0);
    }
}

/// These tests run with the built-ins of NVRTC 10.2 on `LD_LIBRARY_PATH`.
mod toolkits_on_the_path {
    use super::*;

    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn the_drivers_compiler_is_preferred_to_a_newer_default() {
        assert_eq!(choose(75, CUDA_10_2).unwrap().release(), CUDA_10_2);
    }

    /// Only a process's first calls can race, and the crash comes when it exits. Each round therefore
    /// runs this test again in a child process.
    #[test]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn threads_that_compile_at_once_let_the_process_exit() {
        const IS_ROUND: &str = "STEADYFRAME_TEST_IS_ROUND";
        if std::env::var_os(IS_ROUND).is_some() {
            let start = std::sync::Barrier::new(4);
            return std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| {
                        start.wait();
                        Compiler::find(75, CUDA_10_2).unwrap().unwrap();
                    });
                }
            });
        }
        for _ in 0..5 {
            let mut round = std::process::Command::new(std::env::current_exe().unwrap());
            round.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
            let output = round.env(IS_ROUND, "1").output().unwrap();
            assert!(output.status.success(), "{output:?}");
            assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
        }
    }

    /// The x86-64 build of 10.2 has no built-ins for the Jetsons' targets, and does not know Orin.
    #[test]
    #[cfg(target_arch = "x86_64")]
    #[ignore = "needs two toolkits: `make test-own`"]
    fn a_target_that_the_compiler_lacks_falls_back_to_the_next_lower() {
        let source = "__global__ void copy(const int *from, int *to) { *to = __ldg(from); }";
        for (capability, target) in [(53, 50), (61, 61), (62, 60), (72, 70), (87, 75)] {
            let ptx = compile(&choose(capability, CUDA_10_2).unwrap(), source);
            assert!(ptx.contains(&format!(".target sm_{target}")), "{capability}");
        }
    }
}
