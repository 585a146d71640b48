//! The native part of poolc's Python module.
