//! NumPy's `.npy` files. `npyz` reads and writes the header, and the elements move in bulk.

use crate::array::Array;
use anyhow::{Context, Result, anyhow};
use npyz::{Endianness, NpyHeader, Order, WriterBuilder};
use poolc::DType;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Far more than an array of the highest rank needs.
const MAX_HEADER_BYTES: u64 = 4096;

/// NumPy's code for a type, without the byte order. It has no `bf16`, which `ml_dtypes` saves as two raw bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bf16 => 'V',
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_unsigned() => 'u',
        _ => 'i',
    };
    format!("{kind}{}", dtype.bytes())
}

pub fn read(path: &Path) -> Result<Array> {
    File::open(path).map_err(Into::into).and_then(read_array).with_context(|| format!("cannot read {}", path.display()))
}

fn read_array(mut file: File) -> Result<Array> {
    let header = NpyHeader::from_reader(file.by_ref().take(MAX_HEADER_BYTES));
    let header = header.map_err(|error| or_truncated(error, "its header")).context("not a valid .npy file")?;
    let known = match header.dtype() {
        npyz::DType::Plain(code) => {
            DType::ALL.into_iter().find(|dtype| type_code(*dtype) == code.to_string()[1..]).zip(Some(code.endianness()))
        }
        _ => None,
    };
    let supported = DType::ALL.map(DType::name).join(", ");
    let (dtype, order) =
        known.with_context(|| format!("its dtype is {}, not one of {supported}", header.dtype().descr()))?;
    let mut array = Array::zeros(dtype, header.shape().iter().map(|extent| *extent as usize).collect())?;
    let data = format!("the {} bytes of {dtype} {:?}", array.bytes.len(), array.shape);
    file.read_exact(&mut array.bytes).map_err(|error| or_truncated(error, &data))?;
    if header.order() == Order::Fortran {
        array.strides = Some(header.strides().iter().map(|stride| *stride as isize).collect());
    }
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&order) {
        match dtype.bytes() {
            2 => swap_bytes::<2>(&mut array.bytes),
            4 => swap_bytes::<4>(&mut array.bytes),
            8 => swap_bytes::<8>(&mut array.bytes),
            _ => {}
        }
    }
    Ok(array)
}

fn or_truncated(error: io::Error, within: &str) -> anyhow::Error {
    if error.kind() == ErrorKind::UnexpectedEof { anyhow!("it is truncated within {within}") } else { error.into() }
}

/// The width is a constant so that the loop is vectorised.
fn swap_bytes<const WIDTH: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<WIDTH>().0.iter_mut().for_each(|element| element.reverse());
}

/// What goes before the bytes of a row-major array.
pub fn header(array: &Array) -> Result<Vec<u8>> {
    let order = if array.dtype.bytes() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let dtype = npyz::DType::Plain(format!("{order}{}", type_code(array.dtype)).parse()?);
    let shape: Vec<_> = array.shape.iter().map(|extent| *extent as u64).collect();
    Ok(npyz::WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(vec![]).write_header_only()?)
}
