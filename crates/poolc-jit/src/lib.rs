//! Code generation and the run time of poolc.
