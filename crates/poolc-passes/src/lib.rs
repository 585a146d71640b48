//! The passes of poolc and the module that schedules them.

pub mod lower;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The op is past one of poolc's limits.
    #[error("{0}")]
    Limit(String),
    /// A pass cannot do what the schedule or the IR asks.
    #[error("{0}")]
    Declined(String),
}
