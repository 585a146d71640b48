//! The checks of finishes. Vector code cannot fault, so it clears flags in scratch, which a task tests as it ends.

use crate::emit::{Emitter, access};
use poolc_ir::DType::I32;
use poolc_ir::{Access, Binary, BufferId, Expr, Func, Machine, Op, Region, Scatter, Type, Value, View};

/// Checks are worked out when they are recorded, and keep their operands live until then. But a record waits for the one
/// before, for about as long as so many checks take.
const MOST_UNRECORDED: usize = 4;

pub struct Checks {
    /// One vector of masks, once there is a check.
    flags: Option<BufferId>,
    lanes: usize,
    /// The checks of the block being expanded: one mask for each width of vector.
    passed: Vec<Value>,
    unrecorded: usize,
}

impl Checks {
    pub fn new(machine: &Machine) -> Self {
        Self { flags: None, lanes: machine.vector_bytes / I32.bytes(), passed: vec![], unrecorded: 0 }
    }

    pub fn add(&mut self, code: &mut Emitter, mut check: Value, present: &[bool]) {
        let ty = code.func.type_of(check);
        if present.contains(&false) {
            let passes = code.splat(ty, I32.ones());
            check = code.blend(present.iter().copied(), check, passes);
        }
        match self.passed.iter_mut().find(|passed| code.func.type_of(**passed) == ty) {
            Some(passed) => *passed = code.binary(Binary::And, *passed, check),
            None => self.passed.push(check),
        }
        self.unrecorded += 1;
        if self.unrecorded == MOST_UNRECORDED {
            self.record(code);
        }
    }

    /// Ends a block.
    pub fn record(&mut self, code: &mut Emitter) {
        self.unrecorded = 0;
        for passed in self.passed.drain(..) {
            let flags = *self.flags.get_or_insert_with(|| code.func.add_scratch(I32, self.lanes as i64));
            let ty = code.func.type_of(passed);
            let earlier = code.emit(ty, Expr::Load(first(flags, ty.lanes)));
            let all = code.binary(Binary::And, earlier, passed);
            code.ops.push(Op::Store(first(flags, ty.lanes), all));
        }
    }

    /// Has each task set the flags first, and test them last.
    pub fn test(self, func: &mut Func) {
        let Some(flags) = self.flags else { return };
        let mut code = Emitter { func, ops: vec![] };
        let set = code.splat(Type::new(I32, self.lanes), I32.ones());
        code.ops.push(Op::Store(first(flags, self.lanes), set));
        // A scatter into no cells skips an index of -1, and faults on any other.
        let test = |lane: usize| {
            let flag = View { buffer: flags, offset: (lane as i64).into(), strides: vec![] };
            let [indices, values, target] = [(); 3].map(|()| flag.clone());
            let region = Region::default();
            Op::Scatter(Box::new(Scatter { region, indices, values, target, step: 0, extent: 0, accumulate: false }))
        };
        let setting = code.ops;
        let task = task_body(&mut func.body);
        task.splice(..0, setting);
        task.extend((0..self.lanes).map(test));
    }
}

fn first(flags: BufferId, lanes: usize) -> Access {
    access(flags, &0.into(), &Vec::from_iter((0..lanes as i64).map(Some)))
}

fn task_body(ops: &mut Vec<Op>) -> &mut Vec<Op> {
    if !matches!(&ops[..], [Op::Loop(nest)] if nest.is_task) {
        return ops;
    }
    task_body(ops[0].body_mut().expect("a loop has a body"))
}
