//! The checked interpreter of poolc's IR, and the pooling oracle.
