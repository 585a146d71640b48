//! A just-in-time compiler for pooling.
