//! The printer. It also takes malformed IR, as reports of compiler bugs carry some.

use super::names::*;
use crate::window::Edge;
use crate::{Access, Affine, Atom, BufferId, DType, Expr, Formula, Func, Loop, Op, Region, Span, Taps, Type};
use crate::{Unary, Value, Var, View, Window};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::{self, Display, Formatter};

impl Display for Func {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (values, vars) = Default::default();
        let mut printer = Printer { func: self, out, depth: 0, buffers: buffer_names(self), values, vars };
        let buffers = list(self.buffers.iter().zip(&printer.buffers).map(|(buffer, name)| {
            let gaps = if buffer.has_gaps { " gaps" } else { "" };
            let streamed = if buffer.is_streamed { " streamed" } else { "" };
            format!("%{name}: {} {}[{}]{gaps}{streamed}", name_of(ROLES, buffer.role), buffer.dtype, buffer.len)
        }));
        printer.nested(format!("func @{}({buffers})", legal_name(&self.name)), |printer| printer.ops(&self.body))
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.lanes == 1 { self.dtype.fmt(f) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

impl Display for Affine {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let sign = |n: i64, is_first| [[" + ", " - "], ["", "-"]][usize::from(is_first)][usize::from(n < 0)];
        for (n, (atom, coefficient)) in self.terms().iter().enumerate() {
            match coefficient.unsigned_abs() {
                1 => write!(f, "{}{atom}", sign(*coefficient, n == 0))?,
                size => write!(f, "{}{size}*{atom}", sign(*coefficient, n == 0))?,
            }
        }
        if self.constant != 0 || self.terms().is_empty() {
            write!(f, "{}{}", sign(self.constant, self.terms().is_empty()), self.constant.unsigned_abs())?;
        }
        Ok(())
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Var(var) => write!(f, "i{}", var.0),
            Self::FloorDiv(inner, divisor) => write!(f, "floordiv({inner}, {divisor})"),
            Self::Min(pair) => write!(f, "min({}, {})", pair[0], pair[1]),
            Self::Max(pair) => write!(f, "max({}, {})", pair[0], pair[1]),
        }
    }
}

impl Display for Taps {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { span, edge } = self;
        if (span, edge) == (&Span::SAME, &Edge::Inside) {
            return f.write_str("_");
        }
        write!(f, "{}..{}", span.start, span.end)?;
        let factors = [("scale", span.scale), ("divisor", span.divisor), ("step", span.step)];
        factors.iter().filter(|factor| factor.1 != 1).try_for_each(|(name, n)| write!(f, " {name} {n}"))?;
        match edge {
            Edge::Inside => Ok(()),
            Edge::Clip(cells) => write!(f, " clip {cells:?}"),
            Edge::Fold(fold, extent) => write!(f, " {} {extent}", name_of(FOLDS, *fold)),
        }
    }
}

/// Numbers things in the order in which they are defined.
#[derive(Default)]
struct Numbers {
    by_id: FxHashMap<u32, u32>,
    count: u32,
}

impl Numbers {
    fn define(&mut self, id: u32) -> u32 {
        self.by_id.insert(id, self.count);
        self.count += 1;
        self.count - 1
    }

    /// What was never defined gets a number that stands out.
    fn get(&self, id: u32) -> u32 {
        self.by_id.get(&id).copied().unwrap_or(id.saturating_add(1_000_000_000))
    }
}

struct Printer<'a, 'f> {
    func: &'a Func,
    out: &'a mut Formatter<'f>,
    depth: usize,
    buffers: Vec<String>,
    values: Numbers,
    vars: Numbers,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.out, "{:1$}{text}", "", 2 * self.depth)
    }

    fn nested(&mut self, head: String, body: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        self.line(head + " {")?;
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.line("}")
    }

    fn ops(&mut self, ops: &[Op]) -> fmt::Result {
        ops.iter().try_for_each(|op| self.op(op))
    }

    fn op(&mut self, op: &Op) -> fmt::Result {
        let text = match op {
            Op::Window(window) => return self.window(window),
            Op::Loop(nest) => return self.nest(nest),
            Op::When(when) => {
                let head = format!("loop.when i{} in {}..{}", self.vars.get(when.var.0), when.start, when.end);
                return self.nested(head, |printer| printer.ops(&when.body));
            }
            Op::Pool(op) => {
                let json = serde_json::to_string(&op.pool).map_err(|_| fmt::Error)?;
                format!("{} {json} {}", name_of(DIRECTIONS, op.direction), self.views(&op.views))
            }
            Op::Scatter(op) => {
                let [values, target, indices] = [&op.values, &op.target, &op.indices].map(|view| self.view(view));
                let (region, step, extent) = (self.region(&op.region), op.step, op.extent);
                let mode = if op.accumulate { " accumulate" } else { "" };
                format!("window.scatter {region} {values} to {target} at {indices} step {step} extent {extent}{mode}")
            }
            Op::Define(var, index) => {
                let index = self.index(index);
                format!("loop.define i{} = {index}", self.vars.define(var.0))
            }
            Op::Let(value, expr) => {
                let ty = self.func.types.get(value.0 as usize).copied().unwrap_or(Type::new(DType::I64, 0));
                self.definition(*value, expr, ty)
            }
            Op::Store(access, value) => format!("mem.store {}, {}", self.access(access), self.value(*value)),
            Op::Prefetch(access) => format!("mem.prefetch {}", self.access(access)),
        };
        self.line(text)
    }

    fn nest(&mut self, nest: &Loop) -> fmt::Result {
        let (start, end) = (self.index(&nest.start), self.index(&nest.end));
        let kind = if nest.is_task { "task" } else { "for" };
        let head = format!("loop.{kind} i{} in {start}..{end}", self.vars.define(nest.var.0));
        if nest.carries.is_empty() {
            return self.nested(head, |printer| printer.ops(&nest.body));
        }
        let results = list(nest.carries.iter().map(|carry| self.define(carry.result)));
        let carries = list(nest.carries.iter().map(|carry| {
            let initial = self.value(carry.initial);
            format!("{} = {initial}", self.define(carry.current))
        }));
        self.nested(format!("{results} = {head} carry({carries})"), |printer| {
            printer.ops(&nest.body)?;
            printer.line(format!("loop.yield {}", list(nest.carries.iter().map(|carry| printer.value(carry.next)))))
        })
    }

    fn window(&mut self, window: &Window) -> fmt::Result {
        let lanes = window.lanes.as_ref().map_or(String::new(), |lanes| {
            let twins = lanes.twins.map_or_else(String::new, |axis| format!(" twins {axis}"));
            format!(" lanes {:?}{}{twins}", lanes.axes, if lanes.is_shifted { " shifted" } else { "" })
        });
        let identity = window.reducer.identity(&window.dtypes());
        let tuple =
            list(window.empty.iter().zip(identity).map(|(&(dtype, bits), identity)| match bits == identity.1 {
                true => dtype.to_string(),
                false => format!("{dtype} = {}", element(dtype, bits)),
            }));
        let (reducer, region) = (name_of(REDUCERS, window.reducer), self.region(&window.region));
        self.nested(format!("window.reduce {reducer} {region}{lanes} : {tuple}"), |printer| {
            for term in &window.terms {
                let full = if term.is_full { " full" } else { "" };
                let head = format!("term {} taps [{}]{full}", printer.views(&term.sources), list(&term.taps));
                printer.formula(head, &term.map, Some(default_map(printer.func, &term.sources)))?;
            }
            window.extras.iter().try_for_each(|view| printer.line(format!("extra {}", printer.view(view))))?;
            window.outputs.iter().enumerate().try_for_each(|(n, output)| {
                let head = format!("output {}", printer.view(&output.view));
                printer.formula(head, &output.finish, default_finish(&window.empty, n))
            })
        })
    }

    fn formula(&mut self, head: String, formula: &Formula, default: Option<Formula>) -> fmt::Result {
        if Some(formula) == default.as_ref() {
            return self.line(head);
        }
        let outer = std::mem::take(&mut self.values);
        self.nested(head, |printer| {
            for (n, (dtype, expr)) in (0..).zip(&formula.nodes) {
                let text = printer.definition(Value(n), expr, Type::new(*dtype, 1));
                printer.line(text)?;
            }
            printer.line(format!("window.yield {}", printer.operands(&formula.results)))
        })?;
        self.values = outer;
        Ok(())
    }

    fn definition(&mut self, value: Value, expr: &Expr, ty: Type) -> String {
        let operands = self.operands(&expr.operands());
        let text = match expr {
            Expr::Const(lanes) => match lanes.first() {
                Some(&bits) if *lanes == vec![bits; ty.lanes.min(Type::MAX_BYTES)] => {
                    format!("arith.const {}", element(ty.dtype, bits))
                }
                _ => format!("arith.const [{}]", list(lanes.iter().map(|bits| element(ty.dtype, *bits)))),
            },
            Expr::Index(index) => format!("arith.index {}", self.index(index)),
            Expr::Load(access) => format!("mem.load {}", self.access(access)),
            Expr::Unary(Unary::ShiftLeft(by), _) => format!("arith.shl {operands}, {by}"),
            Expr::Unary(Unary::ShiftRight(by), _) => format!("arith.shr {operands}, {by}"),
            Expr::Unary(Unary::ShiftRightSigned(by), _) => format!("arith.sar {operands}, {by}"),
            Expr::Unary(op, _) => format!("{} {operands}", name_of(UNARIES, *op)),
            Expr::Binary(op, ..) => format!("{} {operands}", name_of(BINARIES, *op)),
            Expr::Compare(op, ..) => format!("{} {operands}", name_of(COMPARES, *op)),
            Expr::Select(..) => format!("arith.select {operands}"),
            Expr::Shuffle(_, _, picks) => format!("vec.shuffle {operands}, [{}]", list_with_holes(picks)),
            Expr::Part(_, n) => format!("vec.part {operands}, {n}"),
            Expr::Param(n) => format!("window.param {n}"),
            Expr::Target(weights) => format!("window.target [{}]", list(weights)),
            Expr::Position(weights) => format!("window.position [{}]", list(weights)),
            Expr::Count(axis, taps) => format!("window.count {axis}, {taps}"),
        };
        format!("{} = {text} : {ty}", self.define(value))
    }

    fn define(&mut self, value: Value) -> String {
        format!("%{}", self.values.define(value.0))
    }

    fn value(&self, value: Value) -> String {
        format!("%{}", self.values.get(value.0))
    }

    fn operands(&self, values: &[Value]) -> String {
        list(values.iter().map(|value| self.value(*value)))
    }

    /// Renaming sorts the terms again, into the order that the parser will give them.
    fn index(&self, index: &Affine) -> Affine {
        index.substitute(&|var| Some(Var(self.vars.get(var.0)).into()))
    }

    fn buffer(&self, id: BufferId) -> String {
        format!("%{}", self.buffers.get(id.0 as usize).map_or("undefined", String::as_str))
    }

    fn access(&self, access: &Access) -> String {
        let (buffer, base) = (self.buffer(access.buffer), self.index(&access.base));
        match access.starts[..] {
            [Some(0)] => format!("{buffer}[{base}]"),
            _ => format!("{buffer}[{base}; {}]", list_with_holes(&access.starts)),
        }
    }

    fn view(&self, view: &View) -> String {
        let text = format!("{}({})", self.buffer(view.buffer), list(&view.strides));
        if view.offset == 0.into() { text } else { format!("{text}[{}]", self.index(&view.offset)) }
    }

    fn views(&self, views: &[View]) -> String {
        list(views.iter().map(|view| self.view(view)))
    }

    fn region(&self, region: &Region) -> String {
        let axes = region.size.iter().zip(&region.origin).map(|(size, origin)| match origin.as_constant() {
            Some(0) => size.to_string(),
            _ => format!("{size} at {}", self.index(origin)),
        });
        format!("[{}]", list(axes))
    }
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list_with_holes(items: &[Option<impl ToString>]) -> String {
    list(items.iter().map(|item| item.as_ref().map_or("_".into(), ToString::to_string)))
}

fn element(dtype: DType, bits: u64) -> String {
    let float = dtype.decode_float(bits);
    match dtype {
        _ if dtype.is_float() && bits == dtype.encode_float(f64::NAN) => "nan".into(),
        _ if bits > dtype.ones() || float.is_nan() => format!("{bits:#x}"),
        DType::F64 => format!("{float:?}"),
        _ if dtype.is_float() => format!("{:?}", float as f32),
        _ => dtype.decode_int(bits).to_string(),
    }
}

fn legal_name(name: &str) -> String {
    if name.is_empty() { "_".into() } else { name.replace(|c| !is_name_char(c), "_") }
}

/// The buffers' names, made legal and distinct.
fn buffer_names(func: &Func) -> Vec<String> {
    let mut taken = FxHashSet::default();
    let names = func.buffers.iter().enumerate().map(|(n, buffer)| {
        let mut name = legal_name(&buffer.name);
        while !taken.insert(name.clone()) {
            name = format!("{name}_{n}");
        }
        name
    });
    names.collect()
}
