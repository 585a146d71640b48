//! From the loop level to Cranelift's IR, in one walk that keeps the order of the ops.
//!
//! The result is `extern "C" fn(buffers: *const *mut u8, scratch: *mut u8, start: i64, end: i64) -> i64`. It runs the
//! tasks `start..end`, and returns [`SUCCESS`] or the first bad index that a scatter met.
//!
//! Every value is a 128-bit vector. A narrower one lies in the low lanes, and the other lanes mean nothing.

mod arith;
mod control;
mod index;
mod leaves;
mod memory;
mod shuffle;

pub use leaves::leaf_signature;

use crate::tasks::{ScratchLayout, Tasks};
use crate::{Error, Result};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, AbiParam, Endianness, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use poolc_ir::{Affine, BufferId, DType, Expr, Op, Role, Value, Verified};
use poolc_x86::{Isa, Leaf};
use target_lexicon::Architecture;

/// The one index outside a scatter's range that is not bad.
pub const SUCCESS: i64 = -1;
const VECTOR_BYTES: usize = 16;

/// What float maxima and minima do with a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nans {
    Exact,
    /// They may drop it, and raise the invalid flag of x86 when they meet one.
    AssumeNone,
}

pub struct Emitted {
    pub function: ir::Function,
    /// The function calls leaf `n` as function `n` of its module.
    pub leaves: Vec<Leaf>,
}

struct Emitter<'a> {
    func: &'a Verified,
    builder: FunctionBuilder<'a>,
    is_x86: bool,
    wide: Option<Isa>,
    nans: Nans,
    scratch_layout: ScratchLayout,
    scratch: ir::Value,
    /// The address of each buffer.
    buffers: Vec<ir::Value>,
    vars: Vec<Option<ir::Value>>,
    /// Each has whichever vector type its last instruction gave it.
    values: Vec<Option<ir::Value>>,
    definitions: Vec<Option<&'a Expr>>,
    /// The addresses that are in scope, innermost last.
    pointers: Vec<Pointer>,
    /// The ops in scope that went to leaves.
    outlined: Vec<&'a Op>,
    leaves: Vec<Leaf>,
}

/// `address + offset` is where element `index` of `buffer` lies. The index has no constant.
struct Pointer {
    buffer: BufferId,
    index: Affine,
    address: ir::Value,
    offset: i64,
}

/// What cannot be outlined is left to Cranelift whole, if its vectors are narrow enough.
pub fn function(func: &Verified, isa: &dyn TargetIsa, wide: Option<Isa>, nans: Nans) -> Result<Emitted> {
    attempt(func, isa, wide, nans).or_else(|error| wide.and_then(|_| attempt(func, isa, None, nans).ok()).ok_or(error))
}

fn attempt(func: &Verified, isa: &dyn TargetIsa, wide: Option<Isa>, nans: Nans) -> Result<Emitted> {
    let mut function = ir::Function::new();
    function.signature = signature(isa, 4, I64);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let &[table, scratch, start, end] = enter(&mut builder).as_slice() else { unreachable!("it has four parameters") };

    let scratch_layout = ScratchLayout::of(func)?;
    let mut slot = -8;
    let buffers = func.buffers.iter().zip(&scratch_layout.offsets).map(|(buffer, offset)| match buffer.role {
        Role::Scratch => builder.ins().iadd_imm_s(scratch, *offset as i64),
        Role::In | Role::Out => {
            slot += 8;
            builder.ins().load(I64, MemFlagsData::trusted(), table, slot)
        }
    });
    let mut emitter = Emitter {
        func,
        buffers: buffers.collect(),
        builder,
        is_x86: isa.triple().architecture == Architecture::X86_64,
        wide,
        nans,
        scratch_layout,
        scratch,
        vars: vec![None; func.var_count as usize],
        values: vec![None; func.types.len()],
        definitions: vec![None; func.types.len()],
        pointers: Vec::new(),
        outlined: Vec::new(),
        leaves: Vec::new(),
    };
    emitter.tasks(&Tasks::of(func)?, start, end)?;
    let Emitter { mut builder, leaves, .. } = emitter;
    let success = builder.ins().iconst(I64, SUCCESS);
    builder.ins().return_(&[success]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    Ok(Emitted { function, leaves })
}

/// That of a C function whose parameters are all 64-bit words.
pub fn signature(isa: &dyn TargetIsa, words: usize, result: ir::Type) -> Signature {
    let params = vec![AbiParam::new(I64); words];
    Signature { params, returns: vec![AbiParam::new(result)], call_conv: isa.default_call_conv() }
}

/// Begins a function, and returns its parameters.
pub fn enter(builder: &mut FunctionBuilder) -> Vec<ir::Value> {
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.block_params(entry).to_vec()
}

/// Makes function `number` of the module callable. The two lie together, so the call is direct.
pub fn import(builder: &mut FunctionBuilder, number: usize, signature: Signature) -> ir::FuncRef {
    let name = builder.func.declare_imported_user_function(ir::UserExternalName::new(0, number as u32));
    let signature = builder.import_signature(signature);
    let name = ir::ExternalName::User(name);
    builder.import_function(ir::ExtFuncData { name, signature, colocated: true, patchable: false })
}

impl<'a> Emitter<'a> {
    fn block(&mut self, ops: &'a [Op]) -> Result<()> {
        match self.wide {
            Some(isa) => self.outline(ops, isa),
            None => ops.iter().try_for_each(|op| self.op(op)),
        }
    }

    fn op(&mut self, op: &'a Op) -> Result<()> {
        match op {
            Op::Loop(nest) => self.repeat(nest)?,
            Op::When(when) => self.when(when)?,
            Op::Define(var, index) => self.vars[var.0 as usize] = Some(self.index(index)),
            Op::Let(value, expr) => {
                let ty = self.func.type_of(*value);
                if ty.bytes() > VECTOR_BYTES {
                    return Err(too_wide(ty, VECTOR_BYTES));
                }
                self.definitions[value.0 as usize] = Some(expr);
                self.values[value.0 as usize] = Some(self.expr(expr, ty)?);
            }
            Op::Store(access, value) => self.store(access, *value),
            Op::Scatter(scatter) => self.scatter(scatter),
            // Cranelift has no such instruction.
            Op::Prefetch(_) => {}
            Op::Pool(_) | Op::Window(_) => unreachable!("verified IR is at the loop level"),
        }
        Ok(())
    }

    /// A value, as whichever vector type it has.
    fn bits(&self, value: Value) -> ir::Value {
        self.values[value.0 as usize].expect("verified IR defines a value before its uses")
    }

    /// A value, as the vector of its own element type.
    fn typed(&mut self, value: Value) -> ir::Value {
        self.cast(self.bits(value), vector_type(self.func.type_of(value).dtype))
    }

    fn cast(&mut self, bits: ir::Value, to: ir::Type) -> ir::Value {
        if self.type_of(bits) == to {
            return bits;
        }
        self.builder.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), bits)
    }

    fn type_of(&self, bits: ir::Value) -> ir::Type {
        self.builder.func.dfg.value_type(bits)
    }

    fn constant(&mut self, ty: ir::Type, bytes: [u8; VECTOR_BYTES]) -> ir::Value {
        let constant = self.builder.func.dfg.constants.insert(bytes.as_slice().into());
        self.builder.ins().vconst(ty, constant)
    }
}

fn too_wide(ty: poolc_ir::Type, register_bytes: usize) -> Error {
    Error::Argument(format!("{} lanes of {} do not fit this target's {register_bytes} bytes", ty.lanes, ty.dtype))
}

fn vector_type(dtype: DType) -> ir::Type {
    match dtype {
        DType::F32 => F32X4,
        DType::F64 => F64X2,
        _ => integer_vector(dtype.bytes()),
    }
}

fn integer_vector(lane_bytes: usize) -> ir::Type {
    [I8X16, I16X8, I32X4, I64X2][lane_bytes.ilog2() as usize]
}
