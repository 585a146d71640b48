//! The parser of functions, index expressions and the loop level.

use super::cursor::{Cursor, Parsed};
use super::names::*;
use super::{MAX_BYTES, MAX_DEPTH, ParseError};
use crate::{Access, Affine, Buffer, BufferId, Carry, Expr, Func, Loop, Op, Type, Unary, Value, Var, When};
use rustc_hash::FxHashMap;

/// Adding up a sum takes time in the square of its terms.
const MAX_TERMS: usize = 256;

/// The names of one kind that are in scope.
#[derive(Default)]
pub struct Scope<'a> {
    ids: FxHashMap<&'a str, u32>,
    order: Vec<&'a str>,
}

pub struct Parser<'a> {
    pub at: Cursor<'a>,
    pub func: Func,
    pub values: Scope<'a>,
    vars: Scope<'a>,
    buffers: Scope<'a>,
    depth: usize,
    offsets: Vec<usize>,
}

/// Also gives the offset of the function and of each op, in order.
pub fn function(text: &str) -> Result<(Func, Vec<usize>), ParseError> {
    if text.len() > MAX_BYTES {
        return Err(ParseError::new("", 0, format!("the text is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let (at, (func, values, vars, buffers)) = (Cursor::new(text), Default::default());
    let mut parser = Parser { at, func, values, vars, buffers, depth: 0, offsets: vec![at.offset()] };
    parser.function().map_err(|error| *error)?;
    Ok((parser.func, parser.offsets))
}

impl<'a> Scope<'a> {
    pub fn define(&mut self, mut at: Cursor<'a>, id: u32) -> Parsed<()> {
        let (start, name) = (at, read_name(&mut at)?);
        self.order.push(name);
        self.ids.insert(name, id).map_or(Ok(()), |_| start.error(format!("`{name}` is already defined")))
    }

    fn read(&self, at: &mut Cursor<'a>, kind: &str) -> Parsed<u32> {
        let (start, name) = (*at, read_name(at)?);
        self.ids.get(name).copied().map_or_else(|| start.error(format!("no {kind} `{name}` is in scope")), Ok)
    }

    fn truncate(&mut self, len: usize) {
        self.order.drain(len..).for_each(|name| _ = self.ids.remove(name));
    }
}

fn read_name<'a>(at: &mut Cursor<'a>) -> Parsed<&'a str> {
    at.eat("%");
    at.name()
}

impl<'a> Parser<'a> {
    fn function(&mut self) -> Parsed<()> {
        self.at.expect("func")?;
        self.at.expect("@")?;
        self.func.name = self.at.name()?.into();
        self.list("(", ")", |parser| {
            parser.buffers.define(parser.at, parser.func.buffers.len() as u32)?;
            let name = read_name(&mut parser.at)?.into();
            parser.at.expect(":")?;
            let (role, dtype) = (parser.at.one_of(ROLES)?, parser.at.dtype()?);
            let len = parser.between("[", "]", |parser| parser.at.integer())?;
            let [has_gaps, is_streamed] = ["gaps", "streamed"].map(|word| parser.at.eat(word));
            Ok(parser.func.add_buffer(Buffer { name, role, dtype, len, has_gaps, is_streamed }))
        })?;
        self.func.body = self.between("{", "}", Self::ops)?;
        if self.at.is_at_end() { Ok(()) } else { self.at.expected("the end of the text") }
    }

    /// Reads something nested, within the limit on depth.
    pub fn between<T>(&mut self, open: &str, close: &str, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return self.at.error(format!("this is nested deeper than the limit of {MAX_DEPTH}"));
        }
        self.at.expect(open)?;
        self.depth += 1;
        let item = inner(self)?;
        self.depth -= 1;
        self.at.expect(close).map(|()| item)
    }

    /// One item or more, with commas between.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.at.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items that start with `%`.
    pub fn references<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if self.at.sees("%") { self.separated(item) } else { Ok(vec![]) }
    }

    pub fn list<T>(&mut self, open: &str, close: &str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.between(open, close, |parser| if parser.at.sees(close) { Ok(vec![]) } else { parser.separated(item) })
    }

    pub fn after<T>(&mut self, token: &str, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.at.expect(token)?;
        item(self)
    }

    /// Skips a name that comes into scope later, and gives the place to read it from.
    pub fn skip_name(&mut self) -> Parsed<Cursor<'a>> {
        let start = self.at;
        read_name(&mut self.at).map(|_| start)
    }

    /// Reads something whose definitions then go out of scope.
    fn scoped<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let (values, vars) = (self.values.order.len(), self.vars.order.len());
        let item = inner(self);
        self.values.truncate(values);
        self.vars.truncate(vars);
        item
    }

    fn ops(&mut self) -> Parsed<Vec<Op>> {
        let mut ops = vec![];
        while !self.at.sees("}") && !self.at.sees("loop.yield") {
            self.offsets.push(self.at.offset());
            let results = self.references(Self::skip_name)?;
            if !results.is_empty() {
                self.at.expect("=")?;
            }
            ops.push(match self.at.keyword(&[("loop.for", false), ("loop.task", true)]) {
                Some(is_task) => self.nest(is_task, &results)?,
                None if results.is_empty() && self.at.eat("loop.when") => self.when()?,
                None => self.leaf(&results)?,
            });
        }
        Ok(ops)
    }

    /// Kept apart so that its large frame is not on the stack once for every enclosing block.
    #[inline(never)]
    fn leaf(&mut self, results: &[Cursor<'a>]) -> Parsed<Op> {
        match *results {
            [_, extra, ..] => extra.error("only a loop has several results"),
            [name] => {
                let (expr, ty) = self.typed_expr()?;
                Ok(Op::Let(self.define_value(name, ty)?, expr))
            }
            [] if self.at.eat("mem.store") => Ok(Op::Store(self.access()?, self.after(",", Self::value)?)),
            [] if self.at.eat("mem.prefetch") => Ok(Op::Prefetch(self.access()?)),
            [] if self.at.eat("loop.define") => {
                let (name, index) = (self.skip_name()?, self.after("=", Self::index)?);
                Ok(Op::Define(self.define_var(name)?, index))
            }
            [] => self.tensor_op(),
        }
    }

    fn when(&mut self) -> Parsed<Op> {
        let (var, range) = (self.var()?, self.after("in", |parser| parser.at.range())?);
        let body = self.scoped(|parser| parser.between("{", "}", Self::ops))?;
        Ok(Op::When(Box::new(When { var, start: range.start, end: range.end, body })))
    }

    fn nest(&mut self, is_task: bool, results: &[Cursor<'a>]) -> Parsed<Op> {
        let (head, name) = (self.at, self.skip_name()?);
        let (start, end) = (self.after("in", Self::index)?, self.after("..", Self::index)?);
        let initials = match self.at.eat("carry") {
            true => self.list("(", ")", |parser| Ok((parser.skip_name()?, parser.after("=", Self::value)?)))?,
            false => vec![],
        };
        let (var, currents, (body, nexts)) = self.scoped(|parser| {
            let var = parser.define_var(name)?;
            let currents =
                initials.iter().map(|&(name, initial)| parser.define_value(name, parser.func.type_of(initial)));
            let currents = currents.collect::<Parsed<Vec<_>>>()?;
            let block = parser.between("{", "}", |parser| {
                Ok((parser.ops()?, if parser.at.eat("loop.yield") { parser.references(Self::value)? } else { vec![] }))
            });
            Ok((var, currents, block?))
        })?;
        let [carried, yielded, named] = [initials.len(), nexts.len(), results.len()];
        if carried != yielded || carried != named {
            return head
                .error(format!("this loop carries {carried} values, yields {yielded} and names {named} results"));
        }
        let carries = (0..carried).map(|n| {
            let result = self.define_value(results[n], self.func.type_of(currents[n]))?;
            Ok(Carry { current: currents[n], initial: initials[n].1, next: nexts[n], result })
        });
        Ok(Op::Loop(Box::new(Loop { var, start, end, is_task, carries: carries.collect::<Parsed<_>>()?, body })))
    }

    pub fn typed_expr(&mut self) -> Parsed<(Expr, Type)> {
        let vector_type = |parser: &mut Self| parser.at.vector_type();
        if !self.at.eat("arith.const") {
            return Ok((self.expr()?, self.after(":", vector_type)?));
        }
        let is_splat = !self.at.sees("[");
        let elements = match is_splat {
            true => vec![self.at.skip_element()?],
            false => self.list("[", "]", |parser| parser.at.skip_element())?,
        };
        let ty = self.after(":", vector_type)?;
        let lanes = elements.into_iter().map(|mut at| at.element(ty.dtype)).collect::<Parsed<Vec<_>>>()?;
        Ok((Expr::Const(if is_splat { lanes.repeat(ty.lanes) } else { lanes }), ty))
    }

    fn expr(&mut self) -> Parsed<Expr> {
        const SHIFTS: Names<fn(u8) -> Unary> = &[
            ("arith.shl", Unary::ShiftLeft),
            ("arith.shr", Unary::ShiftRight),
            ("arith.sar", Unary::ShiftRightSigned),
        ];
        Ok(if let Some(op) = self.at.keyword(BINARIES) {
            Expr::Binary(op, self.value_and_comma()?, self.value()?)
        } else if let Some(op) = self.at.keyword(COMPARES) {
            Expr::Compare(op, self.value_and_comma()?, self.value()?)
        } else if let Some(op) = self.at.keyword(UNARIES) {
            Expr::Unary(op, self.value()?)
        } else if let Some(shift) = self.at.keyword(SHIFTS) {
            let operand = self.value_and_comma()?;
            Expr::Unary(shift(self.at.integer()?), operand)
        } else if self.at.eat("mem.load") {
            Expr::Load(self.access()?)
        } else if self.at.eat("arith.index") {
            Expr::Index(self.index()?)
        } else if self.at.eat("arith.select") {
            Expr::Select(self.value_and_comma()?, self.value_and_comma()?, self.value()?)
        } else if self.at.eat("vec.shuffle") {
            let (a, b) = (self.value_and_comma()?, self.value_and_comma()?);
            Expr::Shuffle(a, b, self.list("[", "]", |parser| parser.at.integer_or_hole())?)
        } else if self.at.eat("vec.part") {
            Expr::Part(self.value_and_comma()?, self.at.integer()?)
        } else if self.at.eat("window.param") {
            Expr::Param(self.at.integer()?)
        } else if self.at.eat("window.position") {
            Expr::Position(self.list("[", "]", |parser| parser.at.integer())?)
        } else if self.at.eat("window.target") {
            Expr::Target(self.list("[", "]", |parser| parser.at.integer())?)
        } else if self.at.eat("window.count") {
            Expr::Count(self.at.integer()?, self.after(",", Self::taps)?.into())
        } else {
            return self.at.expected("an op that has a result");
        })
    }

    fn access(&mut self) -> Parsed<Access> {
        let buffer = self.buffer()?;
        self.between("[", "]", |parser| {
            let base = parser.index()?;
            let starts = if parser.at.eat(";") {
                parser.separated(|parser| parser.at.integer_or_hole())?
            } else {
                vec![Some(0)]
            };
            Ok(Access { buffer, base, starts: starts.into() })
        })
    }

    pub fn index(&mut self) -> Parsed<Affine> {
        let mut sum = Affine::default();
        let mut is_negative = self.at.eat("-");
        loop {
            let product = self.product()?;
            sum = if is_negative { sum - &product } else { sum + &product };
            if sum.terms().len() > MAX_TERMS {
                return self.at.error(format!("this sum is over the limit of {MAX_TERMS} terms"));
            }
            is_negative = self.at.eat("-");
            if !is_negative && !self.at.eat("+") {
                return Ok(sum);
            }
        }
    }

    fn product(&mut self) -> Parsed<Affine> {
        let (start, mut product) = (self.at, self.factor()?);
        while self.at.eat("*") {
            let factor = self.factor()?;
            product = match (product.as_constant(), factor.as_constant()) {
                (Some(constant), _) => factor * constant,
                (_, Some(constant)) => product * constant,
                _ => return start.error("a product of two variables is not affine"),
            };
        }
        Ok(product)
    }

    fn factor(&mut self) -> Parsed<Affine> {
        const EXTREMES: Names<fn(Affine, Affine) -> Affine> = &[("min", Affine::least), ("max", Affine::greatest)];
        if self.at.sees_digit() {
            // The sign is read apart from the digits, and the lowest integer has no positive twin.
            let is_lowest = self.at.eat("9223372036854775808");
            Ok(if is_lowest { i64::MIN } else { self.at.integer()? }.into())
        } else if self.at.sees("(") {
            self.between("(", ")", Self::index)
        } else if let Some(extreme) = self.at.keyword(EXTREMES) {
            self.between("(", ")", |parser| Ok(extreme(parser.index()?, parser.after(",", Self::index)?)))
        } else if self.at.eat("floordiv") {
            self.between("(", ")", |parser| {
                let inner = parser.index()?;
                let (start, divisor) = parser.after(",", |parser| Ok((parser.at, parser.at.integer()?)))?;
                if divisor > 0 { Ok(inner.floor_div(divisor)) } else { start.expected("a positive divisor") }
            })
        } else {
            self.var().map(Affine::from)
        }
    }

    pub fn buffer(&mut self) -> Parsed<BufferId> {
        self.buffers.read(&mut self.at, "buffer").map(BufferId)
    }

    pub fn value(&mut self) -> Parsed<Value> {
        self.values.read(&mut self.at, "value").map(Value)
    }

    fn value_and_comma(&mut self) -> Parsed<Value> {
        let value = self.value()?;
        self.at.expect(",").map(|()| value)
    }

    fn var(&mut self) -> Parsed<Var> {
        self.vars.read(&mut self.at, "variable").map(Var)
    }

    fn define_value(&mut self, name: Cursor<'a>, ty: Type) -> Parsed<Value> {
        let value = self.func.add_value(ty);
        self.values.define(name, value.0).map(|()| value)
    }

    fn define_var(&mut self, name: Cursor<'a>) -> Parsed<Var> {
        let var = self.func.add_var();
        self.vars.define(name, var.0).map(|()| var)
    }
}
