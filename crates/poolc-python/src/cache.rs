//! The kernels that the pooling functions used last.

use crate::Result;
use crate::array::Axes;
use crate::json::Text;
use lru::LruCache;
use poolc::{DType, Description, Kernel, Options};
use pyo3::Python;
use smallvec::SmallVec;
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

const CAPACITY: NonZero<usize> = NonZero::new(256).unwrap();
/// A kernel that is shared among batch sizes runs one sample at a time. That costs little if they are long or few.
const LONG_SAMPLE_CELLS: usize = 256;
const FEW_SAMPLES: usize = 64;
/// From this many cells on, a batch of short or interleaved samples gets a kernel of its own.
const LARGE_BATCH_CELLS: usize = 1 << 18;

/// A kernel, and the description that it came from.
pub struct Compiled {
    pub kernel: Kernel,
    pub description: Description,
}

/// The input that a kernel is wanted for.
pub struct Input<'a> {
    pub shape: &'a [usize],
    pub dtype: DType,
    pub has_outermost_batch: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    text: SmallVec<[u8; 128]>,
    dtype: DType,
    /// `None` for a kernel that runs any batch.
    batch: Option<usize>,
    sample: Axes<usize>,
}

/// The lock is only ever held with the GIL, so a fork cannot find it taken.
fn kernels(_: Python) -> MutexGuard<'static, LruCache<Key, Arc<Compiled>>> {
    static KERNELS: LazyLock<Mutex<LruCache<Key, Arc<Compiled>>>> = LazyLock::new(|| LruCache::new(CAPACITY).into());
    KERNELS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A kernel for that description and input, or for another batch size.
pub fn kernel(py: Python, text: &Text, input: Input) -> Result<Arc<Compiled>> {
    let Input { shape, dtype, has_outermost_batch } = input;
    let (&batch, sample) = shape.split_first().unwrap_or((&usize::MAX, &[]));
    let cells = sample.iter().fold(1usize, |cells, &extent| cells.saturating_mul(extent));
    let suits_samples = has_outermost_batch && (cells >= LONG_SAMPLE_CELLS || batch <= FEW_SAMPLES);
    let may_share = suits_samples || batch.saturating_mul(cells) < LARGE_BATCH_CELLS;

    let mut key = Key { text: text.as_bytes().into(), dtype, batch: None, sample: sample.into() };
    for batch in may_share.then_some(None).into_iter().chain([Some(batch)]) {
        key.batch = batch;
        if let Some(compiled) = kernels(py).get(&key) {
            return Ok(compiled.clone());
        }
    }

    let description = text.description()?;
    // A shape that the caller gave must be checked against each batch size.
    let may_share = may_share && description.get("shape").is_none();
    let description = description.for_input(shape, dtype)?;
    let mut pool = description.pool()?;
    if may_share && pool.has_batch_axis() {
        key.batch = None;
        if suits_samples {
            // With an empty batch of its own, the kernel has one program for this batch size and all others.
            pool.axes[0].extent = 0;
        }
    }
    let compiled = Arc::new(Compiled { kernel: py.detach(|| Kernel::new(pool, Options::default()))?, description });
    kernels(py).put(key, compiled.clone());
    Ok(compiled)
}

pub fn clear(py: Python) {
    kernels(py).clear();
}

pub fn len(py: Python) -> usize {
    kernels(py).len()
}
