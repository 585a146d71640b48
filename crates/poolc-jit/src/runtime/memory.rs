//! Scratch memory, and buffers against guard pages.

use crate::tasks::LINE_BYTES;
use crate::{Error, Result};
use memmap2::MmapMut;
use region::Protection;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};

/// A thread does not hold on to more scratch than this between calls.
const MOST_KEPT_BYTES: usize = 64 << 20;
/// As a float of any type this is large, and no NaN.
const JUNK: u8 = 0x7a;
/// A thread keeps this many guarded mappings for reuse, as a fuzzer's case would otherwise make a dozen.
const MOST_SPARES: usize = 128;
const MOST_SPARE_BYTES: usize = 256 << 10;

thread_local! {
    static KEPT: Cell<Option<MmapMut>> = const { Cell::new(None) };
    static SPARES: RefCell<Vec<region::Allocation>> = const { RefCell::new(Vec::new()) };
}

/// Where the scratch of a call comes from.
#[derive(Clone, Copy)]
pub enum Scratch {
    /// The thread's own, with whatever earlier kernels left in it.
    Reused,
    Zeroed,
    Guarded(Side),
}

impl Scratch {
    /// Lends `bytes` of initialised memory that begin on a cache line.
    #[inline]
    pub fn lend(self, bytes: usize, borrow: impl FnOnce(*mut u8) -> Result<()>) -> Result<()> {
        if let Self::Guarded(side) = self {
            let mut guarded = Guarded::new(bytes.next_multiple_of(LINE_BYTES), side)?;
            guarded.fill(JUNK);
            return borrow(guarded.as_mut_ptr());
        }
        if bytes == 0 {
            return borrow(std::ptr::without_provenance_mut(LINE_BYTES));
        }
        let keeps = matches!(self, Self::Reused) && bytes <= MOST_KEPT_BYTES;
        let kept = if keeps { KEPT.try_with(Cell::take).unwrap_or_default() } else { None };
        let mut pages = kept.filter(|pages| pages.len() >= bytes).map_or_else(|| fresh_pages(bytes), Ok)?;
        let result = borrow(pages.as_mut_ptr());
        if keeps {
            // This fails only while the thread ends.
            _ = KEPT.try_with(|kept| kept.set(Some(pages)));
        }
        result
    }
}

/// They hold zeros. Large ones fault far less often, and need fewer entries in the TLB.
fn fresh_pages(bytes: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes).map_err(|_| Error::Memory { what: "scratch", bytes })?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

/// An end of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Start,
    End,
}

/// Zeroed bytes between two pages that fault on any access. One side of the bytes touches its page.
pub struct Guarded {
    pages: ManuallyDrop<region::Allocation>,
    bytes: Range<usize>,
}

impl Guarded {
    pub fn new(len: usize, side: Side) -> Result<Self> {
        let no_memory = || Error::Memory { what: "a guarded buffer", bytes: len };
        let page = {
            let _forks = super::postpone_forks();
            region::page::size()
        };
        let total = len.div_ceil(page).max(1).checked_add(2).and_then(|pages| pages.checked_mul(page));
        let total = total.ok_or_else(no_memory)?;
        let start = if side == Side::Start { page } else { total - page - len };
        let guarded = |pages| Self { pages: ManuallyDrop::new(pages), bytes: start..start + len };
        let take = |spares: &mut Vec<region::Allocation>| {
            spares.iter().rposition(|spare| spare.len() == total).map(|at| spares.remove(at))
        };
        if let Ok(Some(pages)) = SPARES.try_with(|spares| take(&mut spares.borrow_mut())) {
            let mut reused = guarded(pages);
            reused.fill(0);
            return Ok(reused);
        }
        let pages = region::alloc(total, Protection::NONE).map_err(|_| no_memory())?;
        // SAFETY: These are the inner pages of a new mapping, which nothing refers to yet.
        unsafe { region::protect(pages.as_ptr::<u8>().add(page), total - 2 * page, Protection::READ_WRITE) }
            .map_err(|_| no_memory())?;
        Ok(guarded(pages))
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let pages = unsafe { ManuallyDrop::take(&mut self.pages) };
        if pages.len() <= MOST_SPARE_BYTES {
            // This fails only while the thread ends.
            _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() == MOST_SPARES {
                    spares.remove(0);
                }
                spares.push(pages);
            });
        }
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: The bytes lie in the inner pages, which are readable, began as zeros, and belong to `self`.
        unsafe { std::slice::from_raw_parts(self.pages.as_ptr::<u8>().add(self.bytes.start), self.bytes.len()) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As for `deref`. The pages are writable too, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.pages.as_mut_ptr::<u8>().add(self.bytes.start), self.bytes.len()) }
    }
}
