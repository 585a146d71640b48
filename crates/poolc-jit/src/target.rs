//! The machines that poolc compiles for.

use crate::runtime::fork_safe_once;
use crate::{Error, Result};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use poolc_ir::{Machine, Type};
use poolc_x86::Isa;
use std::sync::OnceLock;
use target_lexicon::{Aarch64Architecture, Architecture, BinaryFormat, PointerWidth, Triple, Vendor};

/// The first and second level data caches, in bytes, of a machine that cannot be asked.
const TYPICAL_CACHES: [usize; 2] = [32 << 10, 512 << 10];

/// Which instructions a kernel may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// The best of the next four that this CPU runs.
    #[default]
    Native,
    /// Cranelift's own 128-bit vectors, for this CPU.
    Cranelift,
    Avx2,
    Avx512,
    /// AVX-512 that can also permute bytes.
    Avx512Vbmi,
    /// Any x86-64-v2 or AArch64 machine, with 128-bit vectors. Only for dumps and object files.
    Triple(Box<Triple>),
}

impl Target {
    /// From the narrowest to the widest.
    const NAMED: [Self; 4] = [Self::Cranelift, Self::Avx2, Self::Avx512, Self::Avx512Vbmi];

    /// The targets that this CPU runs, from the narrowest to the widest.
    pub fn available() -> Vec<Self> {
        Self::NAMED.into_iter().filter(Self::runs_here).collect()
    }

    pub fn runs_here(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            match self {
                Self::Native | Self::Cranelift => has!("ssse3" "sse4.1"),
                Self::Avx2 => has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt"),
                Self::Avx512 => Self::Avx2.runs_here() && has!("avx512f" "avx512bw" "avx512dq" "avx512vl"),
                Self::Avx512Vbmi => Self::Avx512.runs_here() && has!("avx512vbmi"),
                Self::Triple(_) => false,
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        (cfg!(target_arch = "aarch64") && matches!(self, Self::Native | Self::Cranelift))
    }

    /// What the passes know of this target.
    pub fn machine(&self) -> Machine {
        let (vector_bytes, vector_registers) = match self.wide() {
            Some(Isa::Avx512 | Isa::Avx512Vbmi) => (64, 32),
            Some(Isa::Avx2) => (32, 16),
            None if self.triple().architecture == Architecture::X86_64 => (16, 16),
            None => (16, 32),
        };
        static HOST_CACHES: OnceLock<[usize; 2]> = OnceLock::new();
        let [l1_bytes, l2_bytes] = match self {
            Self::Triple(_) => TYPICAL_CACHES,
            _ => *fork_safe_once(&HOST_CACHES, || host_caches().unwrap_or(TYPICAL_CACHES)),
        };
        // Before AVX-512, only whole groups move freely between two vectors.
        let permuted_bytes =
            self.wide().filter(|&isa| isa >= Isa::Avx512).map_or(Type::GROUP_BYTES, Isa::permuted_bytes);
        Machine {
            vector_bytes,
            vector_registers,
            converts_f16: self.wide().is_some(),
            permuted_bytes,
            l1_bytes,
            l2_bytes,
        }
    }

    /// The instruction set of the leaves, if there are any.
    pub(crate) fn wide(&self) -> Option<Isa> {
        match self {
            Self::Native => Self::NAMED.iter().rfind(|target| target.runs_here())?.wide(),
            Self::Avx2 => Some(Isa::Avx2),
            Self::Avx512 => Some(Isa::Avx512),
            Self::Avx512Vbmi => Some(Isa::Avx512Vbmi),
            Self::Cranelift | Self::Triple(_) => None,
        }
    }

    /// What a machine needs in order to run this target's code.
    pub(crate) fn requirement(&self) -> String {
        let triple = self.triple();
        let features = match (self.wide(), self) {
            (Some(Isa::Avx512Vbmi), _) => " with x86-64-v4 (AVX-512) and VBMI",
            (Some(Isa::Avx512), _) => " with x86-64-v4 (AVX-512)",
            (Some(Isa::Avx2), _) => " with x86-64-v3 (AVX2)",
            (None, Self::Triple(_)) if triple.architecture == Architecture::X86_64 => " with x86-64-v2",
            (None, Self::Triple(_)) => "",
            (None, _) => " with the features of the CPU that made it",
        };
        format!("{triple}{features}")
    }

    fn triple(&self) -> Triple {
        match self {
            Self::Triple(triple) => Triple::clone(triple),
            Self::Avx2 | Self::Avx512 | Self::Avx512Vbmi => {
                Triple { architecture: Architecture::X86_64, ..Triple::host() }
            }
            Self::Native | Self::Cranelift => Triple::host(),
        }
    }

    /// Cranelift's back end for this target.
    pub(crate) fn isa(&self) -> Result<OwnedTargetIsa> {
        static NARROW: OnceLock<Result<OwnedTargetIsa>> = OnceLock::new();
        static WIDE: OnceLock<Result<OwnedTargetIsa>> = OnceLock::new();
        let cache = match self {
            Self::Triple(_) => return self.new_isa(),
            _ if self.wide().is_some() => &WIDE,
            _ => &NARROW,
        };
        fork_safe_once(cache, || self.new_isa()).clone()
    }

    fn new_isa(&self) -> Result<OwnedTargetIsa> {
        let (triple, is_foreign) = (self.triple(), matches!(self, Self::Triple(_)));
        check_triple(&triple)?;
        let mut builder = isa::lookup(triple.clone()).map_err(Error::codegen)?;
        match (self.wide(), is_foreign) {
            (Some(_), _) => builder.enable("x86-64-v3").map_err(Error::codegen)?,
            (None, false) => cranelift_native::infer_native_flags(&mut builder).map_err(Error::codegen)?,
            _ if triple.architecture == Architecture::X86_64 => builder.enable("x86-64-v2").map_err(Error::codegen)?,
            _ => {}
        }
        let switch = |is_on| if is_on { "true" } else { "false" };
        let mut flags = settings::builder();
        for (name, value) in [
            // The passes have ordered the ops for register pressure. Cranelift's optimiser would move all arithmetic
            // below all loads, and has nothing left to simplify.
            ("opt_level", "none"),
            ("enable_verifier", switch(cfg!(debug_assertions))),
            ("is_pic", switch(is_foreign)),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(Error::codegen)?;
        }
        builder.finish(settings::Flags::new(flags)).map_err(Error::codegen)
    }
}

fn check_triple(triple: &Triple) -> Result<()> {
    use {Architecture::*, BinaryFormat::*};
    let is_supported = matches!(triple.architecture, X86_64 | Aarch64(Aarch64Architecture::Aarch64))
        && matches!(triple.binary_format, Elf | Macho | Coff)
        // A custom vendor is free text, and the triple goes into a header.
        && !matches!(triple.vendor, Vendor::Custom(_))
        && triple.pointer_width() == Ok(PointerWidth::U64);
    let refusal =
        || Error::Argument(format!("target {triple} is not 64-bit x86 or Arm with ELF, Mach-O or COFF files"));
    is_supported.then_some(()).ok_or_else(refusal)
}

/// As Linux reports them.
fn host_caches() -> Option<[usize; 2]> {
    let bytes = |index: u8| {
        let size = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok()?;
        size.trim().strip_suffix('K')?.parse().ok().filter(|kib| *kib > 0).map(|kib: usize| kib << 10)
    };
    // Index 1 is the instruction cache.
    Some([bytes(0)?, bytes(2)?])
}

impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        let mut named = Self::NAMED.into_iter().chain([Self::Native]);
        if let Some(target) = named.find(|target| target.to_string() == name) {
            return Ok(target);
        }
        let triple = name.parse().map_err(|_| {
            let choices = "native, cranelift, avx2, avx512, avx512vbmi or a triple such as aarch64-unknown-linux-gnu";
            Error::Argument(format!("target {text:?} is not {choices}"))
        })?;
        check_triple(&triple)?;
        Ok(Self::Triple(Box::new(triple)))
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Native => f.pad("native"),
            Self::Cranelift => f.pad("cranelift"),
            Self::Avx2 => f.pad("avx2"),
            Self::Avx512 => f.pad("avx512"),
            Self::Avx512Vbmi => f.pad("avx512vbmi"),
            Self::Triple(triple) => triple.fmt(f),
        }
    }
}
