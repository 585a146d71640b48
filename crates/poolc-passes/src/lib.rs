//! The passes of poolc, and the module that schedules them.
//!
//! Only [`lower`] sees the pool op. The others see spans, strides and a reducer's laws, and take every choice from a
//! [`Scheduler`].

mod clean;
mod cover;
mod edges;
mod elide;
mod emit;
mod factor;
mod hint;
mod jam;
mod legalise;
pub mod lower;
mod partial;
mod scan;
pub mod schedule;
mod scope;
mod separate;
mod shuffle;
mod tile;
mod vectorise;

use poolc_ir::Func;
pub use schedule::{Schedule, Scheduler};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The op is past one of poolc's limits.
    #[error("{0}")]
    Limit(String),
    /// A pass cannot do what the schedule or the IR asks.
    #[error("{0}")]
    Declined(String),
}

/// A rewrite of verified IR that keeps its meaning. After an error the function is not to be used.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub run: fn(&mut Func, &mut Scheduler) -> Result<(), Error>,
}

/// The pipeline, from the pool level to the loop level.
pub const PASSES: &[Pass] = &[
    Pass { name: "lower", run: lower::run },
    // The window algorithms work on one axis at a time, so axes are separated first.
    Pass { name: "separate", run: separate::run },
    Pass { name: "factor", run: factor::run },
    Pass { name: "tile", run: tile::run },
    // A scan makes loops, which tiling could not fuse.
    Pass { name: "scan", run: scan::run },
    Pass { name: "jam", run: jam::run },
    // Loops are cut between register blocks, so the blocks must exist.
    Pass { name: "elide", run: elide::run },
    Pass { name: "vectorise", run: vectorise::run },
    Pass { name: "legalise", run: legalise::run },
    Pass { name: "hint", run: hint::run },
    Pass { name: "clean", run: |func, _| clean::run(func) },
];

/// Runs the pipeline, showing the function to `after_pass` as it goes.
pub fn optimise(
    func: &mut Func,
    scheduler: &mut Scheduler,
    after_pass: &mut dyn FnMut(&'static str, &Func),
) -> Result<(), Error> {
    for pass in PASSES {
        (pass.run)(func, scheduler)?;
        after_pass(pass.name, func);
    }
    Ok(())
}
