//! The AVX2 and AVX-512 instruction selector of poolc.
