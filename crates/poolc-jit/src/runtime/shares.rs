//! Dividing a job among threads.
//!
//! A job is a range of units. Each thread has one contiguous share, the same in every call, so it finds its data in its
//! own cache. It works through that from the front in chunks, and then takes chunks from the back of other shares.

use super::team::{self, MOST_THREADS};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A thread must be given this much work to make up for handing it over.
const SHARE_NANOSECONDS: u64 = 2_500;
/// A chunk this long hides the cost of claiming it, and of checking it for NaN.
const CHUNK_NANOSECONDS: u64 = 1_500;
/// In a share. Taking over another thread's last chunks then evens out the threads to within a few percent.
const MOST_CHUNKS: u64 = 32;

/// A host's parallel loop: given `n` and `part`, it calls `part(i)` for each `i` below `n` on any threads, and returns
/// when all have returned. Parts that it leaves out are done by the others, or afterwards.
pub type Executor<'a> = &'a (dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Sync);

/// Who runs a call. The result does not depend on it.
#[derive(Clone, Copy)]
pub enum Workers<'a> {
    /// As many of poolc's threads as pay, up to this number and one for each core. The caller counts as one.
    AtMost(usize),
    /// This many of poolc's threads, however small the job. It is meant for tests.
    Exactly(usize),
    /// As many of a host's threads as pay, up to this number.
    Host(usize, Executor<'a>),
    /// The caller does only part `index` of `count`. The parts may run in any order, or at the same time.
    ///
    /// Where NaNs meet in a gradient from indices, parts may keep a different one from a whole call.
    Part { index: usize, count: usize },
}

/// The chunks that one thread does.
struct Chunks<'a> {
    /// The thread's own share comes first.
    own: usize,
    /// How many shares it has found empty.
    emptied: usize,
    shares: &'a [Share],
}

/// It has cache lines of its own.
#[repr(align(128))]
struct Share {
    units: Range<u64>,
    chunk_units: u64,
    /// The numbers of the chunks that nobody has taken: the start in the low half, and the end in the high half.
    left: AtomicU32,
}

impl Workers<'_> {
    /// Has `work` called on one or more threads, so that each unit is in exactly one chunk.
    ///
    /// One thread would take `nanoseconds`. If it is alone, it gets one chunk unless it `needs_chunks`.
    #[inline]
    pub(super) fn run(
        self,
        units: u64,
        nanoseconds: u64,
        needs_chunks: bool,
        work: impl Fn(&mut dyn Iterator<Item = Range<u64>>) -> Result<()> + Sync,
    ) -> Result<()> {
        let paying = (nanoseconds / SHARE_NANOSECONDS).min(units) as usize;
        let threads = match self {
            Self::AtMost(most) if most.min(paying) > 1 => most.min(paying).min(team::cores()),
            Self::Host(most, _) => most.min(paying),
            Self::Exactly(threads) => threads,
            Self::AtMost(_) | Self::Part { .. } => 1,
        };
        if threads > 1 {
            return self.share_out(threads.min(MOST_THREADS), units, nanoseconds, &work);
        }
        let (mine, nanoseconds) = match self {
            Self::Part { index, count } if index >= count => {
                return Err(Error::Argument(format!("part {index} is not one of {count}")));
            }
            Self::Part { index, count } => (part(units, index, count), nanoseconds / count as u64),
            _ => (0..units, nanoseconds),
        };
        if !needs_chunks || nanoseconds < 2 * CHUNK_NANOSECONDS {
            return work(&mut std::iter::once(mine));
        }
        work(&mut Chunks { own: 0, emptied: 0, shares: &[Share::new(mine, nanoseconds)] })
    }

    #[inline(never)]
    fn share_out(
        self,
        threads: usize,
        units: u64,
        nanoseconds: u64,
        work: &(impl Fn(&mut dyn Iterator<Item = Range<u64>>) -> Result<()> + Sync),
    ) -> Result<()> {
        let mut shares = SmallVec::<[Share; MOST_THREADS]>::new();
        shares.extend((0..threads).map(|at| Share::new(part(units, at, threads), nanoseconds / threads as u64)));
        let (shares, failure) = (shares.as_slice(), OnceLock::new());
        let take_part = |number: usize| {
            if let Err(error) = work(&mut Chunks { own: number % threads, emptied: 0, shares }) {
                failure.get_or_init(|| error);
            }
        };
        match self {
            Self::Host(_, executor) => {
                executor(threads, &take_part);
                take_part(0);
            }
            Self::Exactly(_) => team::run(threads, u64::MAX, &take_part),
            _ => team::run(threads, nanoseconds, &take_part),
        }
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Part `index` of `count` nearly equal parts of `0..units`.
fn part(units: u64, index: usize, count: usize) -> Range<u64> {
    let (each, extra) = (units / count as u64, units % count as u64);
    let start = |index: u64| index * each + index.min(extra);
    start(index as u64)..start(index as u64 + 1)
}

impl Share {
    fn new(units: Range<u64>, nanoseconds: u64) -> Self {
        let len = units.end - units.start;
        let chunk_units = len.div_ceil((nanoseconds / CHUNK_NANOSECONDS).clamp(1, MOST_CHUNKS)).max(1);
        Self { units, chunk_units, left: AtomicU32::new((len.div_ceil(chunk_units) as u32) << 16) }
    }

    fn take(&self, from_front: bool) -> Option<Range<u64>> {
        let ends = |left: u32| (left & 0xffff, left >> 16);
        let shrink = |left| (ends(left).0 < ends(left).1).then(|| if from_front { left + 1 } else { left - (1 << 16) });
        let (front, back) = ends(self.left.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        let start = self.units.start + u64::from(if from_front { front } else { back - 1 }) * self.chunk_units;
        Some(start..self.units.end.min(start + self.chunk_units))
    }
}

impl Iterator for Chunks<'_> {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        let (before, after) = self.shares.split_at(self.own);
        after.iter().chain(before).skip(self.emptied).find_map(|share| {
            let chunk = share.take(self.emptied == 0);
            self.emptied += usize::from(chunk.is_none());
            chunk
        })
    }
}
