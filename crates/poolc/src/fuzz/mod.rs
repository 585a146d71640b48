//! The JIT against the oracle, on random ops, views, schedules and data.
//!
//! ```
//! use poolc::fuzz::{Case, Outcome};
//!
//! for number in 0..10 {
//!     if let Outcome::Failed(failure) = Case::draw(7, number).check()? {
//!         panic!("{failure}");
//!     }
//! }
//! # Ok::<(), poolc::Error>(())
//! ```

mod compare;
mod draw;
mod memory;
mod shrink;
mod trial;
mod values;

pub use compare::compare;
pub use memory::{Twist, run};
pub use values::Values;

use crate::{Description, Direction, Error, Result, Target};
use draw::{one_in, pick};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use trial::Trial;

/// All that is needed to repeat a test. It prints as JSON, and parses back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub description: Description,
    pub direction: Direction,
    /// The name of a [`Target`].
    pub target: String,
    /// Draws a random schedule. Without it, the compiler chooses.
    pub schedule_seed: Option<u64>,
    /// The job runs on one thread, on this many, and in this many parts, and must give the same bits each time.
    pub threads: usize,
    pub values: Values,
    /// How each operand, in order, departs from a dense tensor.
    pub views: Vec<Vec<Twist>>,
    /// Draws the data, the views' strides and the buffers' alignment.
    pub seed: u32,
}

/// How a case ended.
#[derive(Debug)]
pub enum Outcome {
    Agreed,
    /// The compiler refused it for this limit.
    Skipped(String),
    Failed(Box<Failure>),
}

/// A fault in the compiler. It prints as a report that ends with a command to repeat it.
#[derive(Debug)]
pub struct Failure {
    /// The smallest failing case that was found.
    pub case: Case,
    pub problem: String,
    /// The first pass whose output is wrong, or `codegen` if none is.
    pub stage: String,
}

impl Case {
    /// Case `number` of the sequence that `seed` names. Its target is one that this CPU runs.
    pub fn draw(seed: u64, number: u64) -> Self {
        // Seeds that are close together would start related streams.
        let rng = &mut Rng::with_seed(Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number).u64(..));
        let budget = pick(rng, &[3_000, 20_000, 20_000, 100_000, 100_000, 1_000_000]) as f64;
        let (description, pool) = loop {
            let description = draw::description(rng);
            if let Some(pool) = description.pool().ok().filter(|pool| trial::work(pool) <= budget) {
                break (description, pool);
            }
        };
        let direction = if rng.bool() { Direction::Forward } else { pick(rng, &trial::directions(&pool)) };
        let mut views = vec![vec![]; pool.operands(direction).len()];
        if one_in(rng, 4) {
            views.fill_with(|| Twist::ALL.into_iter().filter(|_| one_in(rng, 4)).collect());
        }
        Self {
            description,
            direction,
            target: rng.choice(Target::available()).unwrap_or_default().to_string(),
            schedule_seed: rng.bool().then(|| rng.u32(..).into()),
            threads: rng.usize(2..=5),
            values: pick(rng, &Values::ALL),
            views,
            seed: rng.u32(..),
        }
    }

    /// Runs the case, and shrinks it if it fails. An error means that the case itself is invalid.
    pub fn check(&self) -> Result<Outcome> {
        let problem = match Trial::new(self)?.run() {
            Ok(()) => return Ok(Outcome::Agreed),
            Err(trial::Stop::Limit(limit)) => return Ok(Outcome::Skipped(limit)),
            Err(trial::Stop::Fault(problem)) => problem,
        };
        let (case, problem) = shrink::shrink(self.clone(), problem, |case| match Trial::new(case).ok()?.run() {
            Err(trial::Stop::Fault(problem)) => Some(problem),
            _ => None,
        });
        let stage = Trial::new(&case)?.blame();
        Ok(Outcome::Failed(Box::new(Failure { case, problem, stage })))
    }

    /// A POSIX shell command that runs this case.
    pub fn command(&self) -> String {
        format!("poolc fuzz --case '{}'", self.to_string().replace('\'', r"'\''"))
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

impl std::str::FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| Error::Argument(format!("invalid case: {error}")))
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}\nfirst wrong after: {}\nto repeat it: {}", self.problem, self.stage, self.case.command())
    }
}
