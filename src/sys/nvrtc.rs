//! NVIDIA's compiler for CUDA C++, found at run time. Only a user's `.cu` file needs it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

type Program = *mut c_void;
type Texts = *const *const c_char;

const VERSIONS: [&str; 7] = ["", ".13", ".12", ".11.2", ".11.1", ".11.0", ".10.2"];
const INVALID_OPTION: c_int = 5;

pub(crate) enum Refusal {
    NotInstalled,
    /// With the compiler's message.
    Failed(String),
}

impl From<libloading::Error> for Refusal {
    fn from(error: libloading::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// It is never unloaded.
fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let mut names = ["", "/usr/local/cuda/lib64/"]
        .into_iter()
        .flat_map(|folder| VERSIONS.map(|version| format!("{folder}libnvrtc.so{version}")));
    // SAFETY: loading runs the library's initialisers, which any of its users has to trust.
    LIBRARY.get_or_init(|| names.find_map(|name| unsafe { Library::new(name) }.ok())).as_ref()
}

/// Returns PTX. `header` is a name and its text.
pub(crate) fn compile(
    name: &CStr,
    source: &CStr,
    header: [&CStr; 2],
    capability: u32,
    options: &[CString],
) -> Result<CString, Refusal> {
    let nvrtc = library().ok_or(Refusal::NotInstalled)?;
    let target =
        CString::new(format!("--gpu-architecture=compute_{capability}")).unwrap_or_default();

    // SAFETY: each symbol has this signature in every `nvrtc.h`, each text ends in a zero and outlives
    // its call, and each buffer has the size that the library asked for.
    unsafe {
        let mut major = 0;
        nvrtc.get::<unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int>("nvrtcVersion")?(
            &mut major, &mut 0,
        );
        // JetPack 4's would take it for C++03.
        let dialect = if major < 11 { c"--std=c++14" } else { c"--std=c++17" };
        let options: Vec<_> = options
            .iter()
            .map(CString::as_c_str)
            .chain([dialect, &target])
            .map(CStr::as_ptr)
            .collect();
        let create = nvrtc.get::<unsafe extern "C" fn(
            *mut Program,
            *const c_char,
            *const c_char,
            c_int,
            Texts,
            Texts,
        ) -> c_int>("nvrtcCreateProgram")?;
        let compile = nvrtc
            .get::<unsafe extern "C" fn(Program, c_int, Texts) -> c_int>("nvrtcCompileProgram")?;
        let destroy =
            nvrtc.get::<unsafe extern "C" fn(*mut Program) -> c_int>("nvrtcDestroyProgram")?;
        let text_of = |program, what: &str| {
            let mut size = 0;
            nvrtc.get::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(format!(
                "nvrtcGet{what}Size"
            ))?(program, &mut size);
            let mut text = vec![0_u8; size + 1];
            nvrtc.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(format!(
                "nvrtcGet{what}"
            ))?(program, text.as_mut_ptr());
            Ok::<_, Refusal>(CString::from(CStr::from_bytes_until_nul(&text).unwrap_or_default()))
        };
        let attempt = |count: usize| {
            let mut program = null_mut();
            let status = match create(
                &mut program,
                source.as_ptr(),
                name.as_ptr(),
                1,
                &header[1].as_ptr(),
                &header[0].as_ptr(),
            ) {
                0 => compile(program, count as c_int, options.as_ptr()),
                status => status,
            };
            let text = text_of(program, if status == 0 { "PTX" } else { "ProgramLog" });
            destroy(&mut program);
            text.map(|text| (status, text))
        };
        // A compiler that does not know this GPU still has a target that runs on it.
        let outcome = match attempt(options.len())? {
            (INVALID_OPTION, _) => attempt(options.len() - 1)?,
            outcome => outcome,
        };
        match outcome {
            (0, ptx) => Ok(ptx),
            (_, log) => Err(Refusal::Failed(log.to_string_lossy().trim().into())),
        }
    }
}
