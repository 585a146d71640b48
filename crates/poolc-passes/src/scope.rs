//! What enclosing loops say about index variables, and a rewriter that tracks it.

use crate::Error;
use poolc_ir::{Affine, Func, Interval, Op, Var, Window};

/// The values that each bound variable can take.
#[derive(Clone, Default)]
pub struct Scope(Vec<Interval>);

const ANY: Interval = Interval { min: i64::MIN as i128, max: i64::MAX as i128 };

impl Scope {
    pub fn range(&self, var: Var) -> Interval {
        self.0.get(var.0 as usize).copied().unwrap_or(ANY)
    }

    pub fn interval(&self, index: &Affine) -> Interval {
        index.interval(&|var| self.range(var))
    }

    /// Sets the range of `var`, and returns the one it had.
    pub fn bind(&mut self, var: Var, range: Interval) -> Interval {
        let at = var.0 as usize;
        self.0.resize(self.0.len().max(at + 1), ANY);
        std::mem::replace(&mut self.0[at], range)
    }

    /// The variable that a loop or a `when` binds or narrows for its body, with its range there.
    pub fn binding(&self, op: &Op) -> Option<(Var, Interval)> {
        let (var, min, max) = match op {
            Op::Loop(nest) => (nest.var, self.interval(&nest.start).min, self.interval(&nest.end).max - 1),
            Op::When(when) => {
                let outer = self.range(when.var);
                (when.var, outer.min.max(when.start.into()), outer.max.min(i128::from(when.end) - 1))
            }
            _ => return None,
        };
        // A body that never runs may assume anything, but its readers expect a range.
        Some((var, Interval { min, max: max.max(min) }))
    }

    /// Calls `visit` on the body of `op`, if it has one, with the op's variable bound.
    pub fn within<T>(&mut self, op: &mut Op, visit: impl FnOnce(&mut Self, &mut Vec<Op>) -> T) -> Option<T> {
        if let Op::Define(var, index) = op {
            self.bind(*var, self.interval(index));
        }
        let (var, range) = self.binding(op)?;
        let outer = self.bind(var, range);
        let result = visit(self, op.body_mut()?);
        self.bind(var, outer);
        Some(result)
    }
}

/// Replaces each op that has no body by the ops that `replace` makes of it.
pub fn rewrite(
    func: &mut Func,
    mut replace: impl FnMut(&mut Func, &Scope, Op) -> Result<Vec<Op>, Error>,
) -> Result<(), Error> {
    type Replace<'a> = dyn FnMut(&mut Func, &Scope, Op) -> Result<Vec<Op>, Error> + 'a;
    fn block(func: &mut Func, scope: &mut Scope, ops: &mut Vec<Op>, replace: &mut Replace) -> Result<(), Error> {
        for mut op in std::mem::take(ops) {
            match scope.within(&mut op, |scope, body| block(func, scope, body, replace)) {
                Some(done) => done.map(|()| ops.push(op))?,
                None => ops.append(&mut replace(func, scope, op)?),
            }
        }
        Ok(())
    }
    let mut body = std::mem::take(&mut func.body);
    block(func, &mut Scope::default(), &mut body, &mut replace)?;
    func.body = body;
    Ok(())
}

/// As [`rewrite`], for the window ops that are not yet register blocks.
pub fn rewrite_windows(
    func: &mut Func,
    mut replace: impl FnMut(&mut Func, &Scope, Window) -> Result<Vec<Op>, Error>,
) -> Result<(), Error> {
    rewrite(func, |func, scope, op| match op {
        Op::Window(window) if window.lanes.is_none() && window.region.cells() > 0 => replace(func, scope, *window),
        other => Ok(vec![other]),
    })
}
