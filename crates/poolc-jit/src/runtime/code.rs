//! Executable memory. It is written, then made executable and read-only, and unmapped on drop.

use crate::compile::Compiled;
use crate::tasks::LINE_BYTES;
use crate::{Error, Result};
use cranelift_jit::{BranchProtection, JITBuilder, JITMemoryKind, JITMemoryProvider, JITModule, SystemMemoryProvider};
use cranelift_module::{ModuleResult, default_libcall_names};
use std::mem::ManuallyDrop;
use std::{io, ptr};

/// See [`crate::emit`].
pub type Entry = unsafe extern "C" fn(buffers: *const *mut u8, scratch: *mut u8, start: i64, end: i64) -> i64;

pub struct Code {
    /// Valid while this lives.
    pub entry: Entry,
    _module: Module,
}

/// A module that frees its memory.
struct Module(ManuallyDrop<Box<JITModule>>);

/// Cuts all of a module's functions from one mapping. No call can then be out of reach, and the mapping has the
/// protection of its neighbours, so the system merges them and its limit on mappings does not limit kernels.
struct OneMapping {
    system: SystemMemoryProvider,
    /// The part that is still free, as exposed addresses.
    free: std::ops::Range<usize>,
}

// SAFETY: A finished module is used only to drop it, which takes exclusive access.
unsafe impl Sync for Module {}

impl Code {
    pub fn load(compiled: &Compiled) -> Result<Self> {
        let bytes = compiled.blobs.iter().map(|blob| blob.code.len().next_multiple_of(LINE_BYTES)).sum();
        let no_memory = || Error::Memory { what: "code", bytes };
        let mut system = SystemMemoryProvider::new();
        let start = system.allocate(bytes, LINE_BYTES as u64, JITMemoryKind::Executable).map_err(|_| no_memory())?;
        let start = start.expose_provenance();
        let mut builder = JITBuilder::with_isa(compiled.isa.clone(), default_libcall_names());
        builder.memory_provider(Box::new(OneMapping { system, free: start..start + bytes }));

        let mut module = Module(ManuallyDrop::new(Box::new(JITModule::new(builder))));
        let entry = compiled.link(&mut **module.0)?;
        module.0.finalize_definitions().map_err(|_| no_memory())?;
        // SAFETY: The emitter gave the function this signature.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.0.get_finalized_function(entry)) };
        Ok(Self { entry, _module: module })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: The module is not used again, and its code runs only while the `Code` that holds it is borrowed.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() }
    }
}

impl JITMemoryProvider for OneMapping {
    fn allocate(&mut self, size: usize, align: u64, _: JITMemoryKind) -> io::Result<*mut u8> {
        let start = self.free.start.next_multiple_of(align as usize);
        if start + size > self.free.end {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.free.start = start + size;
        Ok(ptr::with_exposed_provenance_mut(start))
    }

    unsafe fn free_memory(&mut self) {
        // SAFETY: The caller has made the same promise.
        unsafe { self.system.free_memory() }
    }

    fn finalize(&mut self, branch_protection: BranchProtection) -> ModuleResult<()> {
        self.system.finalize(branch_protection)
    }
}
