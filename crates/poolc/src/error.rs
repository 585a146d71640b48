//! What can go wrong, sorted by who can put it right.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a description, a compilation or a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The description is wrong. `field` is spelled as its author would: a framework's argument keeps its name.
    #[error("{field}: {problem}")]
    Description { field: String, problem: String },
    /// The request is valid, but past the limit that the message names.
    #[error("{0}")]
    Limit(String),
    /// An array, an index or an option does not suit the kernel or the machine.
    #[error("{0}")]
    Argument(String),
    /// The compiler failed in `stage` on a valid description. `ir` is the function as it stood there.
    #[error("compiler bug in {stage}: {problem}")]
    Bug { stage: String, problem: String, ir: String },
}

impl Error {
    pub(crate) fn description(field: &str, problem: impl Into<String>) -> Self {
        Self::Description { field: field.into(), problem: problem.into() }
    }
}
