//! Surviving `fork`, which copies one thread and leaves every other thread's locks held for ever.
//!
//! Running a kernel takes no lock. Compiling does, here and in the libraries that build tables on first use, so a fork
//! waits for the compilations in progress, and new ones wait for the fork.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// How many threads are postponing forks.
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// How many threads are forking, or waiting to.
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// No thread forks while this lives.
pub struct Postponed {
    is_outermost: bool,
}

pub fn postpone_forks() -> Postponed {
    let is_outermost = !IS_BUSY.replace(true);
    if is_outermost {
        #[cfg(unix)]
        install_handlers();
        BUSY.fetch_add(1, SeqCst);
        while FORKING.load(SeqCst) > 0 {
            BUSY.fetch_sub(1, SeqCst);
            wait_for_zero(&FORKING);
            BUSY.fetch_add(1, SeqCst);
        }
    }
    Postponed { is_outermost }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        if self.is_outermost {
            IS_BUSY.set(false);
            BUSY.fetch_sub(1, SeqCst);
        }
    }
}

/// As [`OnceLock::get_or_init`], but no child inherits the cell half made.
#[inline]
pub fn fork_safe_once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _forks = postpone_forks();
        cell.get_or_init(make)
    })
}

fn wait_for_zero(count: &AtomicUsize) {
    while count.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
}

/// A `Once` here could itself be inherited half done. Threads that race install the handlers twice, which is harmless.
#[cfg(unix)]
fn install_handlers() {
    static ARE_INSTALLED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        wait_for_zero(&BUSY);
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKING.store(0, SeqCst);
        BUSY.store(0, SeqCst);
        super::team::forget_workers();
    }

    if !ARE_INSTALLED.load(SeqCst) {
        // SAFETY: The handlers only use atomics and yield, which is allowed around a fork.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        ARE_INSTALLED.store(status == 0, SeqCst);
    }
}
