//! Runs kernels on the threads of an OpenMP runtime that is already in the process.
//!
//! PyTorch's workers spin for a while after each op, so threads of poolc's own would fight them for the cores.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use std::ffi::{CString, c_int, c_uint, c_void};

type Parallel = unsafe extern "C" fn(extern "C" fn(*const c_void), *const c_void, c_uint, c_uint);
type ThreadNumber = unsafe extern "C" fn() -> c_int;

/// An OpenMP runtime. GNU's, LLVM's and Intel's all have these entry points.
#[pyclass(frozen, from_py_object, module = "poolc._native")]
#[derive(Clone, Copy)]
pub struct OpenMp {
    parallel: Parallel,
    thread_number: ThreadNumber,
}

#[pymethods]
impl OpenMp {
    /// The runtime that a loaded library links to, if there is one.
    #[staticmethod]
    fn of_library(path: &str) -> Option<Self> {
        let path = CString::new(path).ok()?;
        // SAFETY: `RTLD_NOLOAD` runs no code. The handle is never closed, so the symbols stay. Their types are the ABI.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let [parallel, thread_number] = [c"GOMP_parallel", c"omp_get_thread_num"]
                .map(|name| if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) });
            Some(Self {
                parallel: std::mem::transmute::<*mut c_void, Option<Parallel>>(parallel)?,
                thread_number: std::mem::transmute::<*mut c_void, Option<ThreadNumber>>(thread_number)?,
            })
        }
    }
}

impl OpenMp {
    /// Has each of the first `parts` threads of a team do its part. The team is always the host's whole one, since
    /// the runtime ends the threads that a smaller team leaves out.
    pub fn run(self, team_size: usize, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        extern "C" fn enter(member: *const c_void) {
            // SAFETY: This is `member` below, which outlives the team's work.
            unsafe { (*member.cast::<&(dyn Fn() + Sync)>())() }
        }
        let member: &(dyn Fn() + Sync) = &|| {
            // SAFETY: Any thread may ask for its number.
            let number = unsafe { (self.thread_number)() } as usize;
            if number < parts {
                part(number);
            }
        };
        // SAFETY: The runtime calls `enter` on each thread, and returns once all have returned.
        unsafe { (self.parallel)(enter, (&raw const member).cast(), team_size as c_uint, 0) }
    }
}
