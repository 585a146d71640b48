//! Loads, stores and scatters. They touch exactly the cells that the IR names, at any alignment.

use super::{Emitter, SUCCESS, VECTOR_BYTES, integer_vector, vector_type};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData};
use poolc_ir::{Access, DType, Scatter, Type, Value};
use smallvec::SmallVec;

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

/// Adjacent cells that one instruction moves, as one lane of a vector whose lanes are that wide.
#[derive(Clone, Copy)]
struct Piece {
    /// In elements from the access's base.
    start: i64,
    bytes: usize,
    lane: u8,
}

impl Emitter<'_> {
    pub(super) fn load(&mut self, access: &Access, ty: Type) -> ir::Value {
        let pieces = pieces(access, ty);
        let Some((first, others)) = pieces.split_first() else { return self.constant(I8X16, [0; VECTOR_BYTES]) };
        if first.bytes == VECTOR_BYTES {
            return self.load_cell(access, first, vector_type(ty.dtype));
        }
        let repeats_first = |piece: &&Piece| (piece.start, piece.bytes) == (first.start, first.bytes);
        let mut vector = if first.lane != 0 || others.iter().any(|piece| repeats_first(&piece)) {
            let whole = float_vector(first.bytes);
            let cell = self.load_cell(access, first, whole.lane_type());
            self.builder.ins().splat(whole, cell)
        } else if first.bytes >= 4 {
            let whole = float_vector(first.bytes);
            let cell = self.load_cell(access, first, whole.lane_type());
            self.builder.ins().scalar_to_vector(whole, cell)
        } else {
            let cell = self.load_cell(access, first, integer_vector(first.bytes).lane_type());
            let cell = self.builder.ins().uextend(I32, cell);
            self.builder.ins().scalar_to_vector(I32X4, cell)
        };
        for piece in others.iter().filter(|piece| !repeats_first(piece)) {
            // These are the types that x86 inserts straight from memory.
            let whole = if piece.bytes == 4 { F32X4 } else { integer_vector(piece.bytes) };
            vector = self.cast(vector, whole);
            let cell = self.load_cell(access, piece, whole.lane_type());
            vector = self.builder.ins().insertlane(vector, cell, piece.lane);
        }
        vector
    }

    fn load_cell(&mut self, access: &Access, piece: &Piece, ty: ir::Type) -> ir::Value {
        let (address, offset) = self.locate(access.buffer, &access.base, piece.start);
        self.builder.ins().load(ty, UNALIGNED, address, offset)
    }

    pub(super) fn store(&mut self, access: &Access, value: Value) {
        for piece in pieces(access, self.func.type_of(value)) {
            let mut cell = self.bits(value);
            if piece.bytes < VECTOR_BYTES {
                let whole = if piece.lane == 0 { float_vector(piece.bytes) } else { integer_vector(piece.bytes) };
                let vector = self.cast(cell, whole);
                cell = self.builder.ins().extractlane(vector, piece.lane);
            }
            let (address, offset) = self.locate(access.buffer, &access.base, piece.start);
            self.builder.ins().store(UNALIGNED, cell, address, offset);
        }
    }

    /// A good index costs one unsigned comparison. The others leave the hot path.
    pub(super) fn scatter(&mut self, scatter: &Scatter) {
        let [indices, values, target] =
            [&scatter.indices, &scatter.values, &scatter.target].map(|view| self.locate(view.buffer, &view.offset, 0));
        let [inside, outside, fault, done] = [(); 4].map(|()| self.builder.create_block());
        let index = match self.func.buffer(scatter.indices.buffer).dtype {
            DType::I32 => self.builder.ins().sload32(UNALIGNED, indices.0, indices.1),
            _ => self.builder.ins().load(I64, UNALIGNED, indices.0, indices.1),
        };
        let is_inside = self.builder.ins().icmp_imm_s(IntCC::UnsignedLessThan, index, scatter.extent.max(0));
        self.builder.ins().brif(is_inside, inside, &[], outside, &[]);

        self.builder.switch_to_block(inside);
        let dtype = self.func.buffer(scatter.target.buffer).dtype;
        let ty = if scatter.accumulate { vector_type(dtype) } else { integer_vector(dtype.bytes()) }.lane_type();
        let offset = self.times(index, self.bytes_of(scatter.target.buffer, scatter.step));
        let address = self.builder.ins().iadd(target.0, offset);
        let mut value = self.builder.ins().load(ty, UNALIGNED, values.0, values.1);
        if scatter.accumulate {
            let sum = self.builder.ins().load(ty, UNALIGNED, address, target.1);
            value = self.builder.ins().fadd(value, sum);
        }
        self.builder.ins().store(UNALIGNED, value, address, target.1);
        self.builder.ins().jump(done, &[]);

        self.builder.switch_to_block(outside);
        self.builder.set_cold_block(outside);
        let is_skipped = self.builder.ins().icmp_imm_s(IntCC::Equal, index, SUCCESS);
        self.builder.ins().brif(is_skipped, done, &[], fault, &[]);

        self.builder.switch_to_block(fault);
        self.builder.set_cold_block(fault);
        self.builder.ins().return_(&[index]);
        self.builder.switch_to_block(done);
    }
}

/// A float lane moves between memory and a vector without passing through a general register.
fn float_vector(lane_bytes: usize) -> ir::Type {
    [I8X16, I16X8, F32X4, F64X2][lane_bytes.ilog2() as usize]
}

/// The fewest pieces that make up an access, in the order of their lanes.
fn pieces(access: &Access, ty: Type) -> SmallVec<[Piece; 4]> {
    let (run_lanes, starts) = (access.run_lanes(ty), &access.starts);
    let mut pieces = SmallVec::new();
    let mut run = 0;
    while run < starts.len() {
        let mut runs = 1;
        if let Some(start) = starts[run] {
            let continues = |n: usize| starts.get(run + n) == Some(&start.checked_add((n * run_lanes) as i64));
            while run % (2 * runs) == 0 && (runs..2 * runs).all(continues) {
                runs *= 2;
            }
            pieces.push(Piece { start, bytes: runs * run_lanes * ty.dtype.bytes(), lane: (run / runs) as u8 });
        }
        run += runs;
    }
    pieces
}
