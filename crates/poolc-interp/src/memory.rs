//! Buffers that know which of their cells hold something, and which task put it there.

use crate::Error;
use poolc_ir::{Buffer, BufferId, Func, Role};
use std::collections::HashMap;

/// The bits of an element, or why it has none.
///
/// Vector code computes lanes that it then drops, so garbage is an error only once it reaches an output.
pub type Lane = Result<u64, Garbage>;

#[derive(Clone, Copy, Debug)]
pub enum Garbage {
    Uninitialised(BufferId, i64),
    Unspecified,
}

/// Added to the stamp of a cell that holds garbage.
const SPOILT: u32 = 1 << 31;

enum Bytes<'a> {
    In(&'a [u8]),
    Out(&'a mut [u8]),
    Scratch(Vec<u8>),
}

struct Cells<'a> {
    bytes: Bytes<'a>,
    /// For each writable cell, the last task to write it, or 0.
    stamps: Vec<u32>,
    garbage: HashMap<usize, Garbage>,
}

pub struct Memory<'a> {
    func: &'a Func,
    buffers: Vec<Cells<'a>>,
    task: u32,
}

/// Zeros that take up memory only once touched.
pub fn allocate<T: bytemuck::Zeroable>(name: &str, len: i64) -> Result<Vec<T>, Error> {
    let zeros = usize::try_from(len).ok().and_then(|len| bytemuck::try_zeroed_vec(len).ok());
    zeros.ok_or_else(|| Error::OutOfMemory { buffer: name.into(), len })
}

impl<'a> Memory<'a> {
    pub fn new(func: &'a Func, inputs: &[&'a [u8]], outputs: &'a mut [&mut [u8]]) -> Result<Self, Error> {
        let count = |role| func.buffers.iter().filter(|buffer| buffer.role == role).count();
        let (expected, given) = ([count(Role::In), count(Role::Out)], [inputs.len(), outputs.len()]);
        if expected != given {
            return Err(Error::Arguments(format!("expected {expected:?} inputs and outputs, got {given:?}")));
        }
        let (mut inputs, mut outputs) = (inputs.iter(), outputs.iter_mut());
        let cells = |buffer: &Buffer| {
            let Buffer { name, len, .. } = buffer;
            let size = len.saturating_mul(buffer.dtype.bytes() as i64);
            let bytes = match buffer.role {
                Role::In => Bytes::In(inputs.next().expect("counted above")),
                Role::Out => Bytes::Out(outputs.next().expect("counted above")),
                Role::Scratch => Bytes::Scratch(allocate(name, size)?),
            };
            let given = bytes.as_slice().len();
            if given as i64 != size {
                return Err(Error::Arguments(format!("%{name} takes {size} bytes, got {given}")));
            }
            let stamps = allocate(name, if buffer.role == Role::In { 0 } else { *len })?;
            Ok(Cells { bytes, stamps, garbage: HashMap::new() })
        };
        Ok(Self { func, buffers: func.buffers.iter().map(cells).collect::<Result<_, _>>()?, task: 1 })
    }

    /// Forgets what scratch holds.
    pub fn start_task(&mut self) {
        self.task = self.task % (SPOILT - 1) + 1;
    }

    pub fn read(&self, id: BufferId, index: i64) -> Result<Lane, Error> {
        let (buffer, cells, at) = (self.func.buffer(id), &self.buffers[id.0 as usize], self.cell(id, index)?);
        let stamp = cells.stamps.get(at).copied().unwrap_or(self.task);
        match buffer.role {
            _ if stamp == self.task => Ok(Ok(read_element(cells.bytes.as_slice(), at, buffer.dtype.bytes()))),
            _ if stamp == self.task + SPOILT => Ok(Err(cells.garbage[&at])),
            Role::Out if stamp != 0 => Err(Error::Race(self.name(id, index))),
            Role::Out if buffer.has_gaps => Err(Error::Uninitialised(self.name(id, index))),
            _ => Ok(Err(Garbage::Uninitialised(id, index))),
        }
    }

    /// Reads a cell whose garbage could not be dropped later.
    pub fn read_bits(&self, id: BufferId, index: i64) -> Result<u64, Error> {
        self.read(id, index)?.map_err(|garbage| self.blame(garbage, id, index))
    }

    pub fn write(&mut self, id: BufferId, index: i64, lane: Lane) -> Result<(), Error> {
        let (width, at) = (self.func.buffer(id).dtype.bytes(), self.cell(id, index)?);
        let cells = &mut self.buffers[id.0 as usize];
        let bytes = match &mut cells.bytes {
            Bytes::In(_) => return Err(Error::ReadOnly(self.name(id, index))),
            Bytes::Out(_) if ![0, self.task].contains(&(cells.stamps[at] % SPOILT)) => {
                return Err(Error::Race(self.name(id, index)));
            }
            Bytes::Out(bytes) => &mut **bytes,
            Bytes::Scratch(bytes) => bytes,
        };
        cells.stamps[at] = self.task + if lane.is_ok() { 0 } else { SPOILT };
        match lane {
            Ok(bits) => write_element(bytes, at, width, bits),
            Err(garbage) => _ = cells.garbage.insert(at, garbage),
        }
        Ok(())
    }

    pub fn check_outputs(&self) -> Result<(), Error> {
        for ((id, buffer), cells) in (0..).map(BufferId).zip(&self.func.buffers).zip(&self.buffers) {
            let stamps = if buffer.role == Role::Out { &cells.stamps[..] } else { &[] };
            if let Some(at) = stamps.iter().position(|&stamp| stamp >= SPOILT || (stamp == 0 && !buffer.has_gaps)) {
                return Err(match cells.garbage.get(&at) {
                    Some(garbage) => self.blame(*garbage, id, at as i64),
                    None => Error::Unwritten(self.name(id, at as i64)),
                });
            }
        }
        Ok(())
    }

    fn cell(&self, id: BufferId, index: i64) -> Result<usize, Error> {
        match self.func.buffer(id).len {
            len if (0..len).contains(&index) => Ok(index as usize),
            len => Err(Error::OutOfBounds { cell: self.name(id, index), len }),
        }
    }

    fn blame(&self, garbage: Garbage, id: BufferId, index: i64) -> Error {
        match garbage {
            Garbage::Uninitialised(source, at) => Error::Uninitialised(self.name(source, at)),
            Garbage::Unspecified => Error::Unspecified(self.name(id, index)),
        }
    }

    #[cold]
    fn name(&self, id: BufferId, index: i64) -> String {
        format!("%{}[{index}]", self.func.buffer(id).name)
    }
}

impl Bytes<'_> {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::In(bytes) => bytes,
            Self::Out(bytes) => bytes,
            Self::Scratch(bytes) => bytes,
        }
    }
}

/// The bits of element `at`, among elements of `width` bytes in native byte order.
#[inline]
pub fn read_element(bytes: &[u8], at: usize, width: usize) -> u64 {
    match width {
        1 => bytes[at].into(),
        2 => u16::from_ne_bytes(bytes.as_chunks().0[at]).into(),
        4 => u32::from_ne_bytes(bytes.as_chunks().0[at]).into(),
        _ => u64::from_ne_bytes(bytes.as_chunks().0[at]),
    }
}

/// The inverse of [`read_element`].
#[inline]
pub fn write_element(bytes: &mut [u8], at: usize, width: usize, bits: u64) {
    match width {
        1 => bytes[at] = bits as u8,
        2 => bytes.as_chunks_mut().0[at] = (bits as u16).to_ne_bytes(),
        4 => bytes.as_chunks_mut().0[at] = (bits as u32).to_ne_bytes(),
        _ => bytes.as_chunks_mut().0[at] = bits.to_ne_bytes(),
    }
}
