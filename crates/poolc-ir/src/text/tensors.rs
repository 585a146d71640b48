//! The parser of the ops that take whole tensors: pool ops, window ops and scatters.

use super::cursor::Parsed;
use super::names::*;
use super::parse::Parser;
use crate::pool::PoolOp;
use crate::window::Edge;
use crate::{Affine, Formula, Op, Output, Region, Scatter, Span, Taps, Term, View, Window};

impl Parser<'_> {
    pub fn tensor_op(&mut self) -> Parsed<Op> {
        if let Some(direction) = self.at.keyword(DIRECTIONS) {
            Ok(Op::Pool(Box::new(PoolOp { pool: self.at.json()?, direction, views: self.references(Self::view)? })))
        } else if self.at.eat("window.reduce") {
            self.window().map(|window| Op::Window(window.into()))
        } else if self.at.eat("window.scatter") {
            Ok(Op::Scatter(Box::new(Scatter {
                region: self.region()?,
                values: self.view()?,
                target: self.after("to", Self::view)?,
                indices: self.after("at", Self::view)?,
                step: self.after("step", |parser| parser.at.integer())?,
                extent: self.after("extent", |parser| parser.at.integer())?,
                accumulate: self.at.eat("accumulate"),
            })))
        } else {
            self.at.expected("an op or `}`")
        }
    }

    fn window(&mut self) -> Parsed<Window> {
        let (reducer, region) = (self.at.one_of(REDUCERS)?, self.region()?);
        let lanes = self.at.eat("lanes").then(|| self.at.range()).transpose()?;
        let is_shifted = lanes.is_some() && self.at.eat("shifted");
        let twins = (lanes.is_some() && self.at.eat("twins")).then(|| self.at.integer()).transpose()?;
        let lanes = lanes.map(|axes| crate::LaneAxes { axes, is_shifted, twins });
        self.at.expect(":")?;
        let component = |parser: &mut Self| {
            let dtype = parser.at.dtype()?;
            Ok((dtype, parser.at.eat("=").then(|| parser.at.element(dtype)).transpose()?))
        };
        let (dtypes, given): (Vec<_>, Vec<_>) =
            if self.at.sees("{") { vec![] } else { self.separated(component)? }.into_iter().unzip();
        let empty = reducer.identity(&dtypes).into_iter().zip(given);
        let empty: Vec<_> = empty.map(|((dtype, identity), given)| (dtype, given.unwrap_or(identity))).collect();
        self.between("{", "}", |parser| {
            let (mut terms, mut extras, mut outputs) = (vec![], vec![], vec![]);
            while parser.at.eat("term") {
                let sources = parser.references(Self::view)?;
                let taps = parser.after("taps", |parser| parser.list("[", "]", Self::taps))?;
                let (is_full, map) = (parser.at.eat("full"), default_map(&parser.func, &sources));
                terms.push(Term { map: parser.formula(Some(map))?, sources, taps, is_full });
            }
            while parser.at.eat("extra") {
                extras.push(parser.view()?);
            }
            while parser.at.eat("output") {
                outputs.push(Output {
                    view: parser.view()?,
                    finish: parser.formula(default_finish(&empty, outputs.len()))?,
                });
            }
            Ok(Window { region, reducer, empty, terms, extras, outputs, lanes })
        })
    }

    fn formula(&mut self, default: Option<Formula>) -> Parsed<Formula> {
        if let Some(default) = default.filter(|_| !self.at.sees("{")) {
            return Ok(default);
        }
        let (outer, mut formula) = (std::mem::take(&mut self.values), Formula::default());
        formula.results = self.between("{", "}", |parser| {
            while parser.at.sees("%") {
                let (name, (expr, ty)) = (parser.skip_name()?, parser.after("=", Self::typed_expr)?);
                if ty.lanes != 1 {
                    return name.error(format!("a formula holds only scalars, not {ty}"));
                }
                parser.values.define(name, formula.push(ty.dtype, expr).0)?;
            }
            parser.after("window.yield", |parser| parser.references(Self::value))
        })?;
        self.values = outer;
        Ok(formula)
    }

    pub fn taps(&mut self) -> Parsed<Taps> {
        let at = &mut self.at;
        if at.eat("_") {
            return Ok(Taps { span: Span::SAME, edge: Edge::Inside });
        }
        let std::ops::Range { start, end } = at.range()?;
        let mut factor = |name| if at.eat(name) { at.integer() } else { Ok(1) };
        let span = Span { start, end, scale: factor("scale")?, divisor: factor("divisor")?, step: factor("step")? };
        let edge = match at.keyword(FOLDS) {
            Some(fold) => Edge::Fold(fold, at.integer()?),
            None if at.eat("clip") => Edge::Clip(at.range()?),
            None => Edge::Inside,
        };
        Ok(Taps { span, edge })
    }

    fn view(&mut self) -> Parsed<View> {
        let (buffer, strides) = (self.buffer()?, self.list("(", ")", |parser| parser.at.integer())?);
        let offset = if self.at.sees("[") { self.between("[", "]", Self::index)? } else { 0.into() };
        Ok(View { buffer, offset, strides })
    }

    fn region(&mut self) -> Parsed<Region> {
        let axes = self.list("[", "]", |parser| {
            Ok((parser.at.integer::<i64>()?, if parser.at.eat("at") { parser.index()? } else { Affine::default() }))
        });
        let (size, origin) = axes?.into_iter().unzip();
        Ok(Region { origin, size })
    }
}
