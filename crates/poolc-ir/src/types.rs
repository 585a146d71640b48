//! Element types, vector types, and what passes may know of a machine.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// An element type. One element is passed around as its bits, zero-extended to a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    I64,
    /// Only a pool op has this type: its buffers are `U8`, holding 0 or 1.
    Bool,
}

impl DType {
    pub const ALL: [Self; 11] = {
        use DType::*;
        [F16, Bf16, F32, F64, I8, U8, I16, U16, I32, I64, Bool]
    };

    pub fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "i64", "bool"][self as usize]
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::Bool)
    }

    /// The type that buffers and values use for this one.
    pub fn storage(self) -> Self {
        if self == Self::Bool { Self::U8 } else { self }
    }

    /// The signed integer of the same width: the type of a comparison's result.
    pub fn mask(self) -> Self {
        [Self::I8, Self::I16, Self::I32, Self::I64][self.bytes().ilog2() as usize]
    }

    /// The element with every bit set.
    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes())
    }

    /// The least element: minus infinity for floats.
    pub fn lowest(self) -> u64 {
        match self {
            _ if self.is_float() => self.encode_float(f64::NEG_INFINITY),
            _ if self.is_unsigned() => 0,
            _ => self.ones() / 2 + 1,
        }
    }

    /// The greatest element: infinity for floats.
    pub fn highest(self) -> u64 {
        match self {
            Self::Bool => 1,
            _ if self.is_float() => self.encode_float(f64::INFINITY),
            _ => self.ones() ^ self.lowest(),
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> (i64, i64) {
        (self.decode_int(self.lowest()), self.decode_int(self.highest()))
    }

    /// Whether this integer type holds any sum of so many `terms` of another, plus `headroom`.
    pub fn holds_sum(self, of: Self, terms: i64, headroom: i64) -> bool {
        let ((floor, ceiling), (least, greatest)) = (self.range(), of.range());
        let sum = |each: i64| i128::from(each) * i128::from(terms);
        i128::from(floor) <= sum(least) && sum(greatest) + i128::from(headroom) <= i128::from(ceiling)
    }

    /// Rounds to a float type; truncates and wraps to an integer type.
    pub fn encode_float(self, value: f64) -> u64 {
        match self {
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::Bf16 => bf16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => self.encode_int(value as i64),
        }
    }

    /// Rounds to a float type; wraps to an integer type.
    pub fn encode_int(self, value: i64) -> u64 {
        match self {
            Self::F32 => (value as f32).to_bits().into(),
            _ if self.is_float() => self.encode_float(value as f64),
            _ => value as u64 & self.ones(),
        }
    }

    pub fn decode_float(self, bits: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(bits as u16).to_f64(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f64(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            _ => self.decode_int(bits) as f64,
        }
    }

    /// The value of an integer element.
    pub fn decode_int(self, bits: u64) -> i64 {
        let spare = if self.is_unsigned() { 0 } else { 64 - 8 * self.bytes() };
        (bits as i64) << spare >> spare
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// A vector. `lanes` is a power of two, and a scalar is a vector of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub lanes: usize,
}

impl Type {
    /// The widest vector of any machine.
    pub const MAX_BYTES: usize = 64;
    /// Shuffles are cheap only within groups of this many bytes.
    pub const GROUP_BYTES: usize = 16;
    /// Every machine can move aligned units of this many bytes from one group to another.
    pub const LEAST_UNIT_BYTES: usize = 4;

    pub fn new(dtype: DType, lanes: usize) -> Self {
        Self { dtype, lanes }
    }

    pub fn bytes(self) -> usize {
        self.dtype.bytes() * self.lanes
    }

    /// As many lanes, of another element type.
    pub fn with(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// How many lanes make one shuffle group.
    pub fn group_lanes(self) -> usize {
        self.lanes.min(Self::GROUP_BYTES / self.dtype.bytes())
    }
}

/// All that passes know about the machine they compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub vector_bytes: usize,
    pub vector_registers: usize,
    /// Whether `f16` converts to and from `f32` in hardware.
    pub converts_f16: bool,
    /// One instruction takes aligned units of this many bytes from anywhere in two vectors.
    pub permuted_bytes: usize,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

impl Machine {
    /// Of a cache line.
    pub const LINE_BYTES: usize = 64;
    pub const PAGE_BYTES: usize = 4096;

    /// Whether one instruction takes any lanes of this size from two vectors.
    pub fn permutes(&self, lane_bytes: usize) -> bool {
        lane_bytes >= self.permuted_bytes
    }

    /// Whether a load or a store may leave out some lanes at no cost. On x86-64 that came with 64-byte vectors.
    pub fn masks_accesses(&self) -> bool {
        self.vector_bytes == Type::MAX_BYTES
    }

    /// Whether a load may leave out lanes of this size, if not for free. That came with 32-byte vectors.
    pub fn masks_loads(&self, lane_bytes: usize) -> bool {
        self.masks_accesses() || (self.vector_bytes > Type::GROUP_BYTES && lane_bytes >= 4)
    }

    /// Whether prefetches and streamed buffers do anything. Only wide code has the instructions.
    pub fn takes_hints(&self) -> bool {
        self.vector_bytes > Type::GROUP_BYTES
    }
}
