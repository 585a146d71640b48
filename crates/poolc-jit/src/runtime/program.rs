//! A function that is loaded and ready to run.
//!
//! On x86-64 an exact float maximum costs three instructions, and one that may drop a NaN costs one. The cheap one
//! raises the sticky invalid flag when it meets a NaN. So a thread runs cheap code a chunk at a time and looks at the
//! flag. Once that is up, it does the chunk again, and all its later ones, with exact code, compiled on first need.

use super::code::{Code, Entry};
use super::float_mode::{FloatMode, reports_nans};
use super::fork::fork_safe_once;
use super::memory::{Scratch, Side};
use super::shares::Workers;
use crate::compile::{Compiled, first_try};
use crate::emit::{Nans, SUCCESS};
use crate::tasks::{ScratchLayout, Tasks, byte_len, nanoseconds, parameters};
use crate::{Error, Result, Target};
use poolc_ir::{Role, Verified};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Machine code for verified IR. It is `Send + Sync`, and frees its code when dropped.
pub struct Program {
    code: Code,
    /// Present if `code` assumes that there is no NaN.
    fallback: Option<Fallback>,
    /// The role and the size in bytes of each buffer that a caller passes.
    parameters: Vec<(Role, usize)>,
    tasks: u64,
    /// What each thread of a call needs.
    scratch_bytes: usize,
    nanoseconds: u64,
}

struct Fallback {
    func: Verified,
    target: Target,
    exact: OnceLock<Code>,
    /// The last call met a NaN in its very first chunk, so the next does not try the cheap code there.
    expects_nans: AtomicBool,
}

/// Where a buffer is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Argument {
    /// Its provenance must be exposed.
    pub address: usize,
    /// How many bytes it moves from one repeat to the next.
    pub step: isize,
}

/// How to run a program.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// How many times to run all the tasks. Threads share the repeats as well.
    pub repeats: usize,
    pub workers: Workers<'a>,
    /// Puts this side of the scratch memory against a guard page, and fills it with junk.
    pub guard: Option<Side>,
}

impl Program {
    pub fn compile(func: Verified, target: &Target) -> Result<Self> {
        if !target.runs_here() {
            return Err(Error::Argument(format!("this CPU cannot run the target {target}")));
        }
        static REPORTS_NANS: OnceLock<bool> = OnceLock::new();
        let nans = if *fork_safe_once(&REPORTS_NANS, reports_nans) { first_try(&func, target) } else { Nans::Exact };
        Ok(Self {
            code: Code::load(&Compiled::new(&func, target, nans)?)?,
            parameters: parameters(&func).map(|buffer| (buffer.role, byte_len(buffer))).collect(),
            tasks: Tasks::of(&func)?.count as u64,
            scratch_bytes: ScratchLayout::of(&func)?.bytes,
            nanoseconds: nanoseconds(&func),
            fallback: (nans == Nans::AssumeNone).then(|| Fallback {
                func,
                target: target.clone(),
                exact: OnceLock::new(),
                expects_nans: AtomicBool::new(false),
            }),
        })
    }

    /// Runs on the caller's thread, given the `In` buffers and the `Out` buffers in order of declaration.
    ///
    /// This is safe for any IR. If its tasks are not independent and repeatable, only its results suffer.
    pub fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let mut inputs = inputs.iter().map(|bytes| (bytes.as_ptr().expose_provenance(), bytes.len()));
        let mut outputs = outputs.iter_mut().map(|bytes| (bytes.as_mut_ptr().expose_provenance(), bytes.len()));
        let arguments = self.parameters.iter().enumerate().map(|(at, &(role, bytes))| {
            match if role == Role::In { inputs.next() } else { outputs.next() } {
                Some((address, len)) if len == bytes => Ok(Argument { address, step: 0 }),
                Some((_, len)) => Err(Error::Argument(format!("buffer {at} has {len} bytes, but must have {bytes}"))),
                None => Err(Error::Argument(format!("buffer {at} is missing"))),
            }
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        if inputs.chain(outputs).next().is_some() {
            return Err(Error::Argument(format!("the function takes only {} buffers", arguments.len())));
        }
        // SAFETY: The verifier proved that accesses stay inside the buffers, and that none writes an input. Each buffer
        // is a whole slice of bytes, outputs are exclusive, and there is one thread.
        unsafe { self.dispatch(&arguments, 1, Workers::AtMost(1), Scratch::Zeroed) }
    }

    /// Runs on any threads, given an argument for each `In` and `Out` buffer in order of declaration.
    ///
    /// # Safety
    /// In each repeat, the cells that the IR reads are readable and those that it writes are writable, and no other
    /// thread uses them in conflict. No task writes a cell that another task or repeat uses. Scratch holds what other
    /// programs left there, so the IR must not let what it has not written reach an output.
    #[inline]
    pub unsafe fn launch(&self, arguments: &[Argument], launch: &Launch) -> Result<()> {
        let scratch = launch.guard.map_or(Scratch::Reused, Scratch::Guarded);
        // SAFETY: The caller has made the same promises.
        unsafe { self.dispatch(arguments, launch.repeats as u64, launch.workers, scratch) }
    }

    /// # Safety
    /// As for [`Self::launch`].
    unsafe fn dispatch(&self, arguments: &[Argument], repeats: u64, workers: Workers, scratch: Scratch) -> Result<()> {
        let (units, nanoseconds) = (self.tasks.saturating_mul(repeats), self.nanoseconds.saturating_mul(repeats));
        workers.run(units, nanoseconds, self.fallback.is_some(), |chunks| {
            scratch.lend(self.scratch_bytes, |scratch| {
                // SAFETY: The caller vouches for the arguments, and the scratch is this thread's and large enough.
                self.run_chunks(chunks, |code, units| unsafe { self.call(code.entry, arguments, scratch, units) })
            })
        })
    }

    /// One thread's work, in the standard float mode and with the right code for each chunk.
    #[inline]
    fn run_chunks(
        &self,
        mut chunks: &mut dyn Iterator<Item = Range<u64>>,
        run: impl Fn(&Code, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let mode = FloatMode::standard();
        let Some(fallback) = &self.fallback else { return (&mut chunks).try_for_each(|chunk| run(&self.code, chunk)) };
        let mut saw_nan = false;
        for chunk in chunks {
            let is_first = chunk.start == 0;
            let expects_nans = is_first && fallback.expects_nans.load(Relaxed);
            if !saw_nan && !expects_nans {
                // An index that was computed from a dropped NaN could be bad, so a fault counts only without one.
                let result = run(&self.code, chunk.clone());
                if !mode.saw_invalid() {
                    result?;
                    continue;
                }
            }
            run(fallback.exact()?, chunk)?;
            saw_nan = mode.saw_invalid();
            if is_first && saw_nan != expects_nans {
                fallback.expects_nans.store(saw_nan, Relaxed);
            }
        }
        Ok(())
    }

    /// Runs some units. They number the tasks of the first repeat, then those of the second, and so on.
    ///
    /// # Safety
    /// As for [`Self::launch`], and `scratch` is this thread's own.
    #[inline]
    unsafe fn call(&self, entry: Entry, arguments: &[Argument], scratch: *mut u8, units: Range<u64>) -> Result<()> {
        let mut left = units.end - units.start;
        let (mut repeat, mut start) = match units.start {
            start if start < self.tasks || left == 0 => (0, start),
            start => (start / self.tasks, start % self.tasks),
        };
        let mut buffers = SmallVec::<[*mut u8; 4]>::from_elem(std::ptr::null_mut(), arguments.len());
        while left > 0 {
            for (buffer, Argument { address, step }) in buffers.iter_mut().zip(arguments) {
                *buffer = std::ptr::with_exposed_provenance_mut(address.wrapping_add_signed(step * repeat as isize));
            }
            let count = left.min(self.tasks - start);
            // SAFETY: These are tasks of the function, and the caller vouches for the memory.
            let status = unsafe { entry(buffers.as_ptr(), scratch, start as i64, (start + count) as i64) };
            if status != SUCCESS {
                return Err(Error::BadIndex(status));
            }
            (repeat, start, left) = (repeat + 1, 0, left - count);
        }
        Ok(())
    }
}

impl Fallback {
    /// Threads that need it at the same time each compile it, which takes no longer than waiting would.
    fn exact(&self) -> Result<&Code> {
        if let Some(code) = self.exact.get() {
            return Ok(code);
        }
        let code = Code::load(&Compiled::new(&self.func, &self.target, Nans::Exact)?)?;
        Ok(fork_safe_once(&self.exact, || code))
    }
}
