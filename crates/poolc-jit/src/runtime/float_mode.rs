//! The floating-point control register: MXCSR on x86-64, FPCR on Arm.

use std::marker::PhantomData;

/// While this lives, the thread rounds to nearest, keeps subnormal numbers and traps on nothing. Dropping it puts
/// back the mode that it found, and on x86-64 the exception flags too.
pub struct FloatMode {
    saved: u32,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl FloatMode {
    #[inline]
    pub fn standard() -> Self {
        let saved = register::read();
        // Writing the register is slow, so flags that nobody reads stay as they are.
        let wanted = register::STANDARD | (saved & register::IGNORED_FLAGS);
        if wanted != saved {
            register::write(wanted);
        }
        Self { saved, _stays_on_its_thread: PhantomData }
    }

    /// Whether an invalid operation, such as `maxps` of a NaN, has happened since the mode was set.
    #[inline]
    pub(crate) fn saw_invalid(&self) -> bool {
        register::read() & register::INVALID != 0
    }
}

impl Drop for FloatMode {
    #[inline]
    fn drop(&mut self) {
        if register::read() != self.saved {
            register::write(self.saved);
        }
    }
}

/// Whether `maxps` of a NaN raises the invalid flag. It does not under some emulators, such as Valgrind.
pub fn reports_nans() -> bool {
    let mode = FloatMode::standard();
    let was_clear = !mode.saw_invalid();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: It changes one register that it declares, and a flag.
    unsafe {
        std::arch::asm!("pcmpeqd {nan}, {nan}", "maxps {nan}, {nan}", nan = out(xmm_reg) _, options(nomem, nostack));
    }
    was_clear && mode.saw_invalid()
}

#[cfg(target_arch = "x86_64")]
pub(super) mod register {
    use std::arch::asm;

    pub const STANDARD: u32 = 0x1f80;
    pub const INVALID: u32 = 0x01;
    pub const IGNORED_FLAGS: u32 = 0x3e;

    #[inline]
    pub fn read() -> u32 {
        let mut bits = 0;
        // SAFETY: It writes four bytes to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: u32) {
        // SAFETY: The mode is either the one that Rust assumes, or the one that the thread had before.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod register {
    use std::arch::asm;

    pub const STANDARD: u32 = 0;
    // The flags are in another register, and `fmax` has no need of them.
    pub const INVALID: u32 = 0;
    pub const IGNORED_FLAGS: u32 = 0;

    #[inline]
    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: It only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits as u32
    }

    #[inline]
    pub fn write(bits: u32) {
        // SAFETY: The mode is either the one that Rust assumes, or the one that the thread had before.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(bits), options(nostack, preserves_flags)) };
    }
}
