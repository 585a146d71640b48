//! Loops and branches.

use super::index::streams;
use super::{Emitter, Pointer, vector_type};
use crate::Result;
use crate::tasks::Tasks;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, Block, BlockArg, InstBuilder};
use poolc_ir::{Loop, When};

impl<'a> Emitter<'a> {
    /// Runs the tasks `start..end`. Only the first is found by division: the variables then count like an odometer.
    pub(super) fn tasks(&mut self, tasks: &Tasks<'a>, start: ir::Value, end: ir::Value) -> Result<()> {
        if tasks.count == 0 {
            return Ok(());
        }
        // The task's number, and then each variable from the innermost.
        let mut initial = vec![start];
        let mut rest = start;
        for &(_, extent) in tasks.loops.iter().rev() {
            let quotient = self.floor_div(rest, extent);
            let whole = self.times(quotient, extent);
            initial.push(self.builder.ins().isub(rest, whole));
            rest = quotient;
        }
        let (head, current) = self.block_like(&initial);
        let exit = self.builder.create_block();
        self.branch_if_below(start, end, (head, &initial), (exit, &[]));

        self.builder.switch_to_block(head);
        for (&(var, _), value) in tasks.loops.iter().rev().zip(&current[1..]) {
            self.vars[var.0 as usize] = Some(*value);
        }
        self.block(tasks.body)?;

        let mut next = vec![self.plus(current[0], 1)];
        let mut carry = self.builder.ins().iconst(I64, 1);
        for (&(_, extent), value) in tasks.loops.iter().rev().zip(&current[1..]) {
            let stepped = self.builder.ins().iadd(*value, carry);
            let wraps = self.builder.ins().icmp_imm_s(IntCC::Equal, stepped, extent);
            let zero = self.builder.ins().iconst(I64, 0);
            next.push(self.builder.ins().select(wraps, zero, stepped));
            carry = self.builder.ins().uextend(I64, wraps);
        }
        self.branch_if_below(next[0], end, (head, &next), (exit, &[]));
        self.builder.switch_to_block(exit);
        Ok(())
    }

    /// The head of a loop takes its variable, its carries, and a pointer for each stream that moves.
    pub(super) fn repeat(&mut self, nest: &'a Loop) -> Result<()> {
        let scope = self.pointers.len();
        let (start, end) = (self.index(&nest.start), self.index(&nest.end));
        let mut initial = vec![start];
        initial.extend(nest.carries.iter().map(|carry| self.typed(carry.initial)));
        let carried = 1..initial.len();
        let (head, mut current) = self.block_like(&initial);
        let (exit, results) = self.block_like(&initial[carried.clone()]);

        let mut steps = Vec::new();
        for stream in streams(nest) {
            let buffer = stream.buffer;
            let mut address = self.address(buffer, &(stream.origin + &(nest.start.clone() * stream.step)));
            if stream.step != 0 {
                initial.push(address);
                address = self.builder.append_block_param(head, I64);
                current.push(address);
                steps.push(self.bytes_of(buffer, stream.step));
            }
            for (index, distance) in stream.uses {
                self.pointers.push(Pointer { buffer, index, address, offset: self.bytes_of(buffer, distance) });
            }
        }
        if matches!((nest.start.as_constant(), nest.end.as_constant()), (Some(start), Some(end)) if start < end) {
            self.builder.ins().jump(head, &arguments(&initial));
        } else {
            self.branch_if_below(start, end, (head, &initial), (exit, &initial[carried.clone()]));
        }

        self.builder.switch_to_block(head);
        self.vars[nest.var.0 as usize] = Some(current[0]);
        for (carry, value) in nest.carries.iter().zip(&current[carried.clone()]) {
            self.values[carry.current.0 as usize] = Some(*value);
        }
        self.block(&nest.body)?;
        self.pointers.truncate(scope);

        let mut next = current.clone();
        for (value, carry) in next[carried.clone()].iter_mut().zip(&nest.carries) {
            *value = self.cast(self.bits(carry.next), vector_type(self.func.type_of(carry.current).dtype));
        }
        for (pointer, step) in next[carried.end..].iter_mut().zip(steps) {
            *pointer = self.plus(*pointer, step);
        }
        next[0] = self.plus(current[0], 1);
        self.branch_if_below(next[0], end, (head, &next), (exit, &next[carried]));

        self.builder.switch_to_block(exit);
        for (carry, value) in nest.carries.iter().zip(results) {
            self.values[carry.result.0 as usize] = Some(value);
        }
        Ok(())
    }

    pub(super) fn when(&mut self, when: &'a When) -> Result<()> {
        if when.start >= when.end {
            return Ok(());
        }
        let scope = self.pointers.len();
        let (body, exit) = (self.builder.create_block(), self.builder.create_block());
        let distance = self.plus(self.var(when.var), when.start.wrapping_neg());
        let is_inside =
            self.builder.ins().icmp_imm_s(IntCC::UnsignedLessThan, distance, when.end.wrapping_sub(when.start));
        self.builder.ins().brif(is_inside, body, &[], exit, &[]);
        self.builder.switch_to_block(body);
        self.block(&when.body)?;
        self.pointers.truncate(scope);
        self.builder.ins().jump(exit, &[]);
        self.builder.switch_to_block(exit);
        Ok(())
    }

    /// A new block, and its parameters, which have the types of `values`.
    fn block_like(&mut self, values: &[ir::Value]) -> (Block, Vec<ir::Value>) {
        let block = self.builder.create_block();
        (block, values.iter().map(|value| self.builder.append_block_param(block, self.type_of(*value))).collect())
    }

    fn branch_if_below(&mut self, a: ir::Value, b: ir::Value, yes: (Block, &[ir::Value]), no: (Block, &[ir::Value])) {
        let is_below = self.builder.ins().icmp(IntCC::SignedLessThan, a, b);
        self.builder.ins().brif(is_below, yes.0, &arguments(yes.1), no.0, &arguments(no.1));
    }
}

fn arguments(values: &[ir::Value]) -> Vec<BlockArg> {
    values.iter().copied().map(BlockArg::Value).collect()
}
