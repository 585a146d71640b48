//! The worker threads.
//!
//! Most kernels run for 2 to 200 microseconds, and Python forks. rayon parks the caller while its own threads wake,
//! and hangs in a forked child; the other pools in the registry spin for ever or ignore `fork` too. So this is a small
//! pool in which the caller works, a worker spins briefly and then sleeps, and nothing takes a lock.
//!
//! Each worker has a desk, whose state goes `IDLE -> an offer -> WORKING -> DONE -> IDLE`. The caller that made the
//! offer owns the desk until it is idle again, and takes back an offer that the worker has not started on. So callers
//! share the workers without waiting for each other, or for a worker that is slow to wake.

use super::fork::{fork_safe_once, postpone_forks};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

/// With the caller.
pub const MOST_THREADS: usize = 128;
/// How long a thread spins before it gives up its core.
const SPIN: Duration = Duration::from_micros(50);
/// A sleeping worker costs the caller a system call and comes late, so a shorter job does not gain from it.
const WORTH_WAKING_NANOSECONDS: u64 = 60_000;
/// Kernels keep their data in scratch, and need little stack. Giving a size also keeps `spawn` from locking the
/// environment to look for one.
const STACK_BYTES: usize = 2 << 20;

// Any other state is the address of a `Work`.
const IDLE: usize = 0;
const WORKING: usize = 1;
const DONE: usize = 2;

/// It takes the number of the thread that runs it. The caller is 0.
type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// It has cache lines of its own.
#[repr(align(128))]
struct Desk {
    state: AtomicUsize,
    /// Also true before the thread exists.
    is_asleep: AtomicBool,
    /// Null until the thread is started, and then leaked.
    thread: AtomicPtr<Thread>,
    /// When a job last let the worker sleep, by [`clock`].
    passed_over: AtomicU64,
}

static DESKS: [Desk; MOST_THREADS - 1] = [const {
    Desk {
        state: AtomicUsize::new(IDLE),
        is_asleep: AtomicBool::new(true),
        thread: AtomicPtr::new(ptr::null_mut()),
        passed_over: AtomicU64::new(0),
    }
}; MOST_THREADS - 1];

/// The desks that hold a caller's offer, as bits. Dropping this clears them, so no worker outlives the work.
struct Offers {
    offer: usize,
    desks: u128,
}

/// How many threads can run at once.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *fork_safe_once(&CORES, || thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS)))
}

/// Runs `work(0)`, while each free worker below `threads` may run `work` of its own number.
///
/// `nanoseconds` is how long one thread alone would take.
pub fn run(threads: usize, nanoseconds: u64, work: Work) {
    let mut offers = Offers { offer: ptr::from_ref(&work).expose_provenance(), desks: 0 };
    for (at, desk) in DESKS[..threads - 1].iter().enumerate() {
        let is_wanted = !desk.is_asleep.load(Relaxed) || nanoseconds >= WORTH_WAKING_NANOSECONDS || desk.is_in_demand();
        if is_wanted && desk.state.compare_exchange(IDLE, offers.offer, SeqCst, Relaxed).is_ok() {
            offers.desks |= 1 << at;
            if desk.is_asleep.load(SeqCst) && desk.is_asleep.swap(false, SeqCst) {
                desk.wake(at + 1);
            }
        }
    }
    work(0);
}

/// For a forked child, in which no worker exists.
#[cfg(unix)]
pub fn forget_workers() {
    for desk in &DESKS {
        desk.state.store(IDLE, Relaxed);
        desk.is_asleep.store(true, Relaxed);
        desk.thread.store(ptr::null_mut(), Relaxed);
    }
}

impl Desk {
    /// Whether short jobs are coming so close together that the worker, once awake, would stay so.
    fn is_in_demand(&self) -> bool {
        let now = clock();
        now.saturating_sub(self.passed_over.swap(now, Relaxed)) < WORTH_WAKING_NANOSECONDS + SPIN.as_nanos() as u64
    }

    /// Only the desk's owner calls this. If no thread can be started, callers go on doing the work themselves.
    fn wake(&'static self, number: usize) {
        // SAFETY: The pointer is null, or came from a box that is never freed.
        if let Some(thread) = unsafe { self.thread.load(Acquire).as_ref() } {
            return thread.unpark();
        }
        let _forks = postpone_forks();
        let builder = thread::Builder::new().name(format!("poolc-{number}")).stack_size(STACK_BYTES);
        match builder.spawn(move || self.serve(number)) {
            Ok(handle) => self.thread.store(Box::into_raw(Box::new(handle.thread().clone())), Release),
            Err(_) => self.is_asleep.store(true, SeqCst),
        }
    }

    fn serve(&self, number: usize) {
        loop {
            let has_offer = || self.state.load(SeqCst) > DONE;
            if !spin_until(has_offer) {
                // A caller offers and then looks at the flag. This does the reverse, so one of them sees the other.
                self.is_asleep.store(true, SeqCst);
                while self.is_asleep.load(SeqCst) && !has_offer() {
                    thread::park();
                }
                self.is_asleep.store(false, SeqCst);
            }
            if let Ok(offer) = self.state.fetch_update(Acquire, Relaxed, |state| (state > DONE).then_some(WORKING)) {
                // SAFETY: The offer is the address of a `Work`, whose owner keeps it alive until it has seen `DONE`.
                let work = unsafe { *ptr::with_exposed_provenance::<Work>(offer) };
                work(number);
                self.state.store(DONE, Release);
            }
        }
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        while self.desks != 0 {
            let state = &DESKS[self.desks.trailing_zeros() as usize].state;
            self.desks &= self.desks - 1;
            if state.compare_exchange(self.offer, IDLE, Release, Relaxed).is_err() {
                let is_done = || state.load(Acquire) == DONE;
                if !spin_until(is_done) {
                    // The worker is in a long task, or needs this core.
                    while !is_done() {
                        thread::yield_now();
                    }
                }
                state.store(IDLE, Release);
            }
        }
    }
}

/// Gives up after [`SPIN`].
fn spin_until(holds: impl Fn() -> bool) -> bool {
    /// Reading the clock takes longer than a look.
    const LOOKS: usize = 32;
    let mut start = None;
    loop {
        for _ in 0..LOOKS {
            if holds() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}

/// Nanoseconds, counted from a second before the first call.
fn clock() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    (fork_safe_once(&START, Instant::now).elapsed() + Duration::from_secs(1)).as_nanos() as u64
}
