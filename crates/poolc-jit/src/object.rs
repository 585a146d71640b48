//! Ahead of time: an object file that needs no library, and its C header.

use crate::compile::{Blob, Compiled};
use crate::emit::{Nans, SUCCESS, enter, import, signature};
use crate::tasks::{LINE_BYTES, ScratchLayout, Tasks, parameters};
use crate::{Error, Result, Target};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Function, InstBuilder, StackSlotData, StackSlotKind};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use poolc_ir::{Buffer, DType, Func, Role, Verified};

/// The words of C and C++ that the rules in [`check_name`] would let through.
const KEYWORDS: &str = "NULL alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await \
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do \
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long main mutable \
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast \
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this \
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile \
    while xor xor_eq";

/// A kernel for a C linker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// ELF, Mach-O or COFF, as the target has it.
    pub bytes: Vec<u8>,
    /// It declares the functions and says how to call them.
    pub header: String,
}

impl Object {
    /// Defines `symbol`, which runs the whole function, and `symbol_tasks`, which runs some of its tasks. The header
    /// declares `arguments`, which have the same bytes as the function's own.
    pub fn new(func: &Verified, arguments: &[Buffer], target: &Target, symbol: &str) -> Result<Self> {
        check_name(symbol)?;
        arguments.iter().try_for_each(|buffer| check_name(&buffer.name))?;
        let compiled = Compiled::new(func, target, Nans::Exact)?;
        let builder = ObjectBuilder::new(compiled.isa.clone(), symbol, default_libcall_names());
        let mut module = ObjectModule::new(builder.map_err(Error::codegen)?);
        let entry = compiled.link(&mut module)?;
        let tasks = Tasks::of(func)?.count;
        for (name, takes_range) in [(symbol.to_owned(), false), (format!("{symbol}_tasks"), true)] {
            let wrapper = wrapper(&*compiled.isa, entry, parameters(func).count(), tasks, takes_range);
            let blob = Blob::new(wrapper, &*compiled.isa)?;
            let id = module.declare_function(&name, Linkage::Export, &blob.signature).map_err(Error::codegen)?;
            blob.define(id, &mut module)?;
        }
        Ok(Self {
            bytes: module.finish().emit().map_err(Error::codegen)?,
            header: header(func, arguments, target, symbol)?,
        })
    }
}

fn check_name(name: &str) -> Result<()> {
    let problem = if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        "must be a letter followed by letters, digits and underscores"
    } else if name.ends_with("_t") || KEYWORDS.split(' ').any(|keyword| keyword == name) {
        "is reserved in C or C++"
    } else {
        return Ok(());
    };
    Err(Error::Argument(format!("the name {name:?} {problem}")))
}

/// A function that takes each buffer, scratch at any alignment and perhaps a range of tasks, and calls the entry point.
fn wrapper(isa: &dyn TargetIsa, entry: FuncId, buffers: usize, tasks: i64, takes_range: bool) -> Function {
    let mut function = Function::new();
    function.signature = signature(isa, buffers + if takes_range { 3 } else { 1 }, I32);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let words = enter(&mut builder);

    let table = builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * buffers as u32, 3));
    for (at, buffer) in words[..buffers].iter().enumerate() {
        builder.ins().stack_store(I64, *buffer, table, 8 * at as i32);
    }
    let table = builder.ins().stack_addr(I64, table, 0);
    let scratch = builder.ins().iadd_imm_s(words[buffers], LINE_BYTES as i64 - 1);
    let scratch = builder.ins().band_imm_s(scratch, -(LINE_BYTES as i64));
    let [mut start, mut end] = [0, tasks].map(|limit| builder.ins().iconst(I64, limit));
    if takes_range {
        (start, end) = (builder.ins().smax(start, words[buffers + 1]), builder.ins().smin(end, words[buffers + 2]));
    }

    let entry = import(&mut builder, entry.as_u32() as usize, signature(isa, 4, I64));
    let call = builder.ins().call(entry, &[table, scratch, start, end]);
    let status = builder.inst_results(call)[0];
    let failed = builder.ins().icmp_imm_s(IntCC::NotEqual, status, SUCCESS);
    let failed = builder.ins().uextend(I32, failed);
    builder.ins().return_(&[failed]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    function
}

fn header(func: &Func, arguments: &[Buffer], target: &Target, symbol: &str) -> Result<String> {
    let (prefix, tasks) = (symbol.to_ascii_uppercase(), Tasks::of(func)?.count);
    let scratch_bytes = match ScratchLayout::of(func)?.bytes {
        0 => 0,
        bytes => bytes + LINE_BYTES - 1,
    };
    let lengths: String = arguments
        .iter()
        .map(|Buffer { name, len, dtype, .. }| {
            format!("#define {prefix}_{}_LEN {len} /* elements of {dtype} */\n", name.to_ascii_uppercase())
        })
        .collect();
    let buffers: String = arguments.iter().map(|buffer| format!("{}, ", declaration(buffer))).collect();
    let machine = target.requirement();
    Ok(format!(
        r#"/* Generated by poolc for {machine}. */
#ifndef POOLC_{prefix}_H
#define POOLC_{prefix}_H

#include <stdint.h>

{lengths}#define {prefix}_SCRATCH_BYTES {scratch_bytes}
#define {prefix}_TASKS {tasks}

#ifdef __cplusplus
extern "C" {{
#endif

/* Returns 0, or 1 if an index is out of range. Outputs must overlap nothing. `scratch` is
   {prefix}_SCRATCH_BYTES bytes at any alignment, or null if that is 0. The floating-point mode
   must be the default one. */
int {symbol}({buffers}void *scratch);

/* Runs those of the {prefix}_TASKS tasks from `start` up to `end`. Threads may run separate ranges
   at the same time, each with its own scratch. */
int {symbol}_tasks({buffers}void *scratch, int64_t start, int64_t end);

#ifdef __cplusplus
}}
#endif

#endif
"#
    ))
}

fn declaration(buffer: &Buffer) -> String {
    let element = match buffer.dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        dtype if dtype.is_float() || dtype.is_unsigned() => format!("uint{}_t", 8 * dtype.bytes()),
        dtype => format!("int{}_t", 8 * dtype.bytes()),
    };
    format!("{}{element} *{}", if buffer.role == Role::In { "const " } else { "" }, buffer.name)
}
