//! Functions, and the ops of the loop level.

use crate::pool::PoolOp;
use crate::{Affine, Binary, Compare, DType, Scatter, Taps, Type, Unary, Var, Window};
use smallvec::SmallVec;

/// An SSA value: an index into [`Func::types`], or into the nodes of a [`crate::Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

/// An index into [`Func::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    In,
    Out,
    /// Private to a thread. Nothing in it outlives a task.
    Scratch,
}

/// A flat run of `len` elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: String,
    pub role: Role,
    pub dtype: DType,
    pub len: i64,
    /// Set for a strided view, whose gaps belong to someone else and must not even be read.
    pub has_gaps: bool,
    /// A hint that stores to it need not stay in the caches.
    pub is_streamed: bool,
}

/// A kernel. Its arguments are its `In` and `Out` buffers, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Func {
    pub name: String,
    pub buffers: Vec<Buffer>,
    pub types: Vec<Type>,
    /// Every variable is below this.
    pub var_count: u32,
    pub body: Vec<Op>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Pool(Box<PoolOp>),
    Window(Box<Window>),
    /// At the loop level when its region has rank 0.
    Scatter(Box<Scatter>),
    Loop(Box<Loop>),
    When(Box<When>),
    /// Names an index for the ops that follow it in its block.
    Define(Var, Affine),
    Let(Value, Expr),
    /// Writes the runs in order.
    Store(Access, Value),
    /// A hint that the cache line where each run starts will soon be used. It touches nothing, so it may be out of bounds.
    Prefetch(Access),
}

/// `for var in start..end`, in steps of 1. It may run no times.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub var: Var,
    pub start: Affine,
    pub end: Affine,
    /// Iterations are tasks: independent, repeatable, and free to run on any thread. Task loops count from 0 to a
    /// constant, carry nothing, and form a perfect nest that is the function's whole body.
    pub is_task: bool,
    pub carries: Vec<Carry>,
    pub body: Vec<Op>,
}

/// A value handed from one iteration to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carry {
    /// Its name in the body.
    pub current: Value,
    pub initial: Value,
    pub next: Value,
    /// Its name after the loop.
    pub result: Value,
}

/// Runs `body` if `start <= var < end`.
#[derive(Clone, Debug, PartialEq)]
pub struct When {
    pub var: Var,
    pub start: i64,
    pub end: i64,
    pub body: Vec<Op>,
}

/// The cells behind a vector's lanes, as equal runs of adjacent cells: run `i` begins at `base + starts[i]`.
///
/// One run is a plain access, and runs of one lane are a gather. A run without a start touches no memory, and
/// loads unspecified lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub base: Affine,
    pub starts: SmallVec<[Option<i64>; 2]>,
}

/// An op with one result and no effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The bits of each lane.
    Const(Vec<u64>),
    /// An index in every lane, as `i32` (wrapping), `i64`, `f32` or `f64`.
    Index(Affine),
    Load(Access),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Compare(Compare, Value, Value),
    /// `if mask { a } else { b }` in each lane. Unspecified unless the lane of the mask has all bits set, or none.
    Select(Value, Value, Value),
    /// Lane `i` is lane `picks[i]` of the two operands joined; `None` is unspecified. All three have one type.
    /// Some targets move lanes from one 16-byte group to another only in aligned units of 2 or 4 bytes.
    Shuffle(Value, Value, Vec<Option<u8>>),
    /// The `n`th of the equal parts, each of the result's type, that make up a vector. It may have other
    /// lanes than the vector, whose bytes are little-endian.
    Part(Value, usize),
    /// Only in a formula: its `n`th parameter.
    Param(usize),
    /// Only in a formula: the dot product of these weights and the cell's coordinates. Typed like `Index`.
    Position(Vec<i64>),
    /// Only in the map of a term with one tap: the same for the coordinates of the target, and not of the tap.
    Target(Vec<i64>),
    /// Only in a formula: how many of these taps exist for the cell's coordinate on an axis. Typed like `Index`.
    Count(usize, Box<Taps>),
}

impl Buffer {
    pub fn cells_in(&self, bytes: i64) -> i64 {
        bytes / self.dtype.bytes() as i64
    }
}

impl Func {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.0 as usize]
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() as u32 - 1)
    }

    pub fn add_scratch(&mut self, dtype: DType, len: i64) -> BufferId {
        let name = format!("t{}", self.buffers.len());
        self.add_buffer(Buffer { name, role: Role::Scratch, dtype, len, has_gaps: false, is_streamed: false })
    }

    pub fn add_value(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    pub fn add_var(&mut self) -> Var {
        self.var_count += 1;
        Var(self.var_count - 1)
    }
}

impl Op {
    /// A serial loop that carries nothing.
    pub fn repeat(var: Var, start: impl Into<Affine>, end: impl Into<Affine>, body: Vec<Op>) -> Self {
        Self::Loop(Box::new(Loop { var, start: start.into(), end: end.into(), is_task: false, carries: vec![], body }))
    }

    /// Whether it costs anything in a loop, as a constant or a cast does not.
    pub fn is_work(&self) -> bool {
        !matches!(self, Self::Let(_, Expr::Const(_) | Expr::Unary(Unary::Bitcast, _)))
    }

    /// The ops nested in this one.
    pub fn body(&self) -> &[Op] {
        match self {
            Self::Loop(nest) => &nest.body,
            Self::When(when) => &when.body,
            _ => &[],
        }
    }

    pub fn body_mut(&mut self) -> Option<&mut Vec<Op>> {
        match self {
            Self::Loop(nest) => Some(&mut nest.body),
            Self::When(when) => Some(&mut when.body),
            _ => None,
        }
    }

    /// Visits this op and all that it holds, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        visit(self);
        self.body().iter().for_each(|op| op.walk(visit));
    }
}

impl From<Window> for Op {
    fn from(window: Window) -> Self {
        Self::Window(Box::new(window))
    }
}

impl Access {
    /// How many lanes of a vector of type `ty` make one run.
    pub fn run_lanes(&self, ty: Type) -> usize {
        ty.lanes / self.starts.len()
    }

    /// Each lane's offset from `base`.
    pub fn offsets(&self, ty: Type) -> impl Iterator<Item = Option<i64>> {
        let run = self.run_lanes(ty) as i64;
        self.starts.iter().flat_map(move |start| (0..run).map(move |lane| start.map(|start| start + lane)))
    }
}

impl Expr {
    pub fn operands(&self) -> SmallVec<[Value; 3]> {
        match *self {
            Self::Unary(_, a) | Self::Part(a, _) => SmallVec::from_slice(&[a]),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Shuffle(a, b, _) => SmallVec::from_slice(&[a, b]),
            Self::Select(mask, a, b) => SmallVec::from_buf([mask, a, b]),
            _ => SmallVec::new(),
        }
    }

    pub fn map_operands(mut self, mut replace: impl FnMut(Value) -> Value) -> Self {
        match &mut self {
            Self::Unary(_, a) | Self::Part(a, _) => *a = replace(*a),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Shuffle(a, b, _) => {
                (*a, *b) = (replace(*a), replace(*b));
            }
            Self::Select(mask, a, b) => (*mask, *a, *b) = (replace(*mask), replace(*a), replace(*b)),
            _ => {}
        }
        self
    }
}
