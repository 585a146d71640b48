//! Runs Cranelift, and puts the result in a module or on a page.

use crate::emit::{self, Emitted, Nans};
use crate::runtime::postpone_forks;
use crate::tasks::{LINE_BYTES, has_float_extreme};
use crate::{Error, Result, Target};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Function, Signature};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_module::{FuncId, Module, ModuleReloc};
use poolc_ir::{Func, Verified};

/// The machine code of one function.
pub struct Blob {
    pub signature: Signature,
    pub code: Vec<u8>,
    /// A call names its callee by position in the module.
    pub calls: Vec<ModuleReloc>,
}

/// The leaves of a function, and then its entry point.
pub struct Compiled {
    pub isa: OwnedTargetIsa,
    pub blobs: Vec<Blob>,
}

impl Blob {
    pub fn new(function: Function, isa: &dyn TargetIsa) -> Result<Self> {
        let mut context = Context::for_function(function);
        context.compile(isa, &mut ControlPlane::default()).map_err(|error| Error::codegen(error.inner))?;
        let compiled = context.take_compiled_code().expect("the function was just compiled");
        // The id matters only to relocations within a function, and there are none.
        let call = |reloc| ModuleReloc::from_mach_reloc(reloc, &context.func, FuncId::from_u32(0));
        let calls = compiled.buffer.relocs().iter().map(call).collect();
        Ok(Self { signature: context.func.signature.clone(), code: compiled.code_buffer().to_vec(), calls })
    }

    pub fn define(&self, id: FuncId, module: &mut dyn Module) -> Result<()> {
        module.define_function_bytes(id, LINE_BYTES as u64, &self.code, &self.calls).map_err(Error::codegen)
    }
}

impl Compiled {
    pub fn new(func: &Verified, target: &Target, nans: Nans) -> Result<Self> {
        let _forks = postpone_forks();
        let isa = target.isa()?;
        let Emitted { function, leaves } = emit::function(func, &*isa, target.wide(), nans)?;
        let leaves =
            leaves.into_iter().map(|leaf| Blob { signature: emit::leaf_signature(), code: leaf.code, calls: vec![] });
        Ok(Self { blobs: leaves.chain([Blob::new(function, &*isa)?]).collect(), isa })
    }

    /// Defines the first functions of an empty module, and returns the entry point.
    pub fn link(&self, module: &mut dyn Module) -> Result<FuncId> {
        let ids =
            self.blobs.iter().map(|blob| module.declare_anonymous_function(&blob.signature).map_err(Error::codegen));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        self.blobs.iter().zip(&ids).try_for_each(|(blob, id)| blob.define(*id, module))?;
        Ok(ids[ids.len() - 1])
    }
}

/// How the code that a [`crate::Program`] tries first treats NaN.
pub fn first_try(func: &Func, target: &Target) -> Nans {
    let is_x86_host = cfg!(target_arch = "x86_64") && !matches!(target, Target::Triple(_));
    if is_x86_host && has_float_extreme(func) { Nans::AssumeNone } else { Nans::Exact }
}

/// Cranelift's IR for the code that runs on data without NaN.
pub fn clif(func: &Verified, target: &Target) -> Result<String> {
    let _forks = postpone_forks();
    Ok(emit::function(func, &*target.isa()?, target.wide(), first_try(func, target))?.function.to_string())
}

/// The machine code that runs on data without NaN: the entry point, and then each leaf.
pub fn assembly(func: &Verified, target: &Target) -> Result<String> {
    let _forks = postpone_forks();
    let isa = target.isa()?;
    let Emitted { function, leaves } = emit::function(func, &*isa, target.wide(), first_try(func, target))?;
    let mut context = Context::for_function(function);
    context.set_disasm(true);
    let compiled = context.compile(&*isa, &mut ControlPlane::default()).map_err(|error| Error::codegen(error.inner))?;
    let mut text = format!("entry:\n{}", compiled.vcode.as_deref().unwrap_or_default());
    for (number, leaf) in leaves.iter().enumerate() {
        text += &format!("\nleaf{number}:\n{}", poolc_x86::disassemble(leaf));
    }
    Ok(text)
}
