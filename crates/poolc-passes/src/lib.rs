//! The passes of poolc and the module that schedules them.
