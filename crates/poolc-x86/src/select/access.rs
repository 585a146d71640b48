//! Loads and stores of any shape, touching exactly the bytes of their runs.

use super::{Bytes, Selector, by_size};
use crate::Isa;
use crate::mir::{Address, Inst, Reg, View};
use crate::opcode::*;
use iced_x86::Code;
use poolc_ir::{Access, Expr, Type, Value};
use smallvec::SmallVec;

/// Some neighbouring runs of an access: a power of two of them, each of `run_bytes`.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    access: &'a Access,
    starts: &'a [Option<i64>],
    run_bytes: usize,
    element_bytes: i64,
}

impl<'a> Runs<'a> {
    pub fn new(access: &'a Access, ty: Type) -> Self {
        let (run_bytes, element_bytes) = (ty.bytes() >> access.starts.len().ilog2(), ty.dtype.bytes() as i64);
        Self { access, starts: &access.starts, run_bytes, element_bytes }
    }

    fn bytes(self) -> usize {
        self.starts.len() * self.run_bytes
    }

    fn halves(self) -> [Self; 2] {
        let (low, high) = self.starts.split_at(self.starts.len() / 2);
        [low, high].map(|starts| Self { starts, ..self })
    }

    fn is_absent(self) -> bool {
        self.starts.iter().all(Option::is_none)
    }

    /// Where the vector would start, in bytes from the base, if every `period` runs lay side by side there.
    fn origin(self, period: usize) -> Option<i64> {
        let mut origins = self.starts.iter().enumerate().filter_map(|(n, start)| {
            Some(
                start
                    .as_ref()?
                    .wrapping_mul(self.element_bytes)
                    .wrapping_sub(((n & (period - 1)) * self.run_bytes) as i64),
            )
        });
        origins.next().filter(|&first| origins.all(|origin| origin == first))
    }

    /// The same, if the first `period` runs are all there.
    fn solid_origin(self, period: usize) -> Option<i64> {
        self.origin(period).filter(|_| self.starts[..period].iter().all(Option::is_some))
    }

    /// Splits into as few solid pieces as halving finds, in order.
    fn pieces(self, lane: usize, pieces: &mut SmallVec<[Piece; 4]>) {
        if let Some(origin) = self.solid_origin(self.starts.len()) {
            pieces.push(Piece { lane, bytes: self.bytes(), origin });
        } else if !self.is_absent() {
            let [low, high] = self.halves();
            low.pieces(lane, pieces);
            high.pieces(lane + low.bytes(), pieces);
        }
    }

    pub fn all_pieces(self) -> SmallVec<[Piece; 4]> {
        let mut pieces = SmallVec::new();
        self.pieces(0, &mut pieces);
        pieces
    }
}

/// Adjacent `bytes` that start at byte `lane` of a vector, and `origin` bytes from the base of an access.
pub struct Piece {
    pub lane: usize,
    pub bytes: usize,
    pub origin: i64,
}

impl<'a> Selector<'a> {
    pub(super) fn prefetch(&mut self, access: &'a Access) {
        let element_bytes = self.func.buffer(access.buffer).dtype.bytes() as i64;
        for start in access.starts.iter().flatten() {
            let address = self.address(access.buffer, &access.base, start.wrapping_mul(element_bytes));
            self.effect(Inst::new(Code::Prefetcht0_m8, &[]).memory(Address { buffer: None, ..address }));
        }
    }

    pub(super) fn load(&mut self, ty: Type, access: &'a Access) -> Reg {
        let view = self.view(ty);
        self.load_runs(Runs::new(access, ty)).viewed(view)
    }

    /// Lanes without a run get zeros or copies of other lanes.
    fn load_runs(&mut self, runs: Runs<'a>) -> Reg {
        let view = View::holding(runs.bytes());
        let count = runs.starts.len();
        if let Some(origin) = runs.solid_origin(count) {
            return self.load_solid(runs, origin, runs.bytes(), runs.bytes());
        }
        if runs.is_absent() {
            return self.constant(view, &[0]);
        }
        let [low, high] = runs.halves();
        if high.is_absent() {
            return self.load_runs(low).viewed(view);
        }
        let mut periods = (0..count.ilog2()).map(|log| 1 << log);
        if let Some((period, origin)) = periods.find_map(|period| Some((period, runs.solid_origin(period)?))) {
            return self.load_solid(runs, origin, period * runs.run_bytes, runs.bytes());
        }
        if let Some(inst) = self.masked(runs, view, [LOADDQU8, LOADUPS], &[]) {
            return self.define(view, inst);
        }
        if let Some(origin) = runs.origin(count).filter(|_| runs.run_bytes >= 4 && runs.all_pieces().len() > 1) {
            let present =
                (0..view.bytes()).map(|byte| runs.starts.get(byte / runs.run_bytes).is_some_and(Option::is_some));
            let mask = self.constant(view, &Bytes::from_iter(present.map(|present| if present { 0xff } else { 0 })));
            let address = self.run_address(runs, origin);
            return self.define(view, self.inst(MASKLOADPS, &[mask]).memory(address));
        }
        if view > View::Xmm {
            let halves = [low, high].map(|half| self.load_runs(half));
            return self.join(halves);
        }
        let mut vector = None;
        for Piece { lane, bytes, origin } in runs.all_pieces() {
            if lane == 0 {
                vector = Some(self.load_solid(runs, origin, bytes, bytes));
                continue;
            }
            let into = vector.unwrap_or_else(|| self.constant(view, &[0]));
            let insert = self.inst(by_size(bytes, [PINSRB, PINSRW, INSERTPS, LOADHPS]), &[into]);
            let insert = match bytes {
                8 => insert,
                4 => insert.immediate((lane / 4) << 4),
                _ => insert.immediate(lane / bytes),
            };
            let address = self.run_address(runs, origin);
            vector = Some(self.define(view, insert.memory(address)));
        }
        vector.expect("a run is there")
    }

    /// Fills `total` bytes with repeats of the `bytes` at `origin`.
    pub(super) fn load_solid(&mut self, runs: Runs<'a>, origin: i64, bytes: usize, total: usize) -> Reg {
        let opcode = match (bytes, bytes == total) {
            (16.., true) => LOADUPS,
            (8, true) => LOADQ,
            (4, true) => LOADD,
            (32, _) => BROADCAST256,
            (16, _) => BROADCAST128,
            _ => by_size(bytes, BROADCASTS),
        };
        let (view, address) = (View::holding(total), self.run_address(runs, origin));
        self.define(view, Inst::new(opcode.code(self.isa, view), &[]).memory(address).reading(bytes))
    }

    fn run_address(&mut self, runs: Runs<'a>, origin: i64) -> Address {
        self.address(runs.access.buffer, &runs.access.base, origin)
    }

    /// One masked access of bytes or of 4-byte units, if the runs that are there lie as they do in the vector.
    fn masked(&mut self, runs: Runs<'a>, view: View, opcodes: [Opcode; 2], sources: &[Reg]) -> Option<Inst> {
        let origin = runs.origin(runs.starts.len()).filter(|_| self.isa >= Isa::Avx512)?;
        let (opcode, unit) = if runs.run_bytes < 4 { (opcodes[0], 1) } else { (opcodes[1], 4) };
        let present = (0..runs.bytes() / unit).map(|n| runs.starts[n * unit / runs.run_bytes].is_some());
        let (mask, address) = (self.mask_constant(present), self.run_address(runs, origin));
        Some(Inst::new(opcode.code(self.isa, view), sources).memory(address).masked(mask))
    }

    pub(super) fn store(&mut self, access: &'a Access, value: Value) {
        let ty = self.func.type_of(value);
        let runs = Runs::new(access, ty);
        let pieces = runs.all_pieces();
        let reg = self.reg(value);
        if pieces.len() > 1
            && let Some(inst) = self.masked(runs, reg.view(), [STOREDQU8, STOREUPS], &[reg])
        {
            return self.effect(inst);
        }
        let (reg, first_lane) = match self.sole_use(value) {
            Some(&Expr::Part(whole, n)) => (self.reg(whole), n * ty.bytes()),
            _ => (reg, 0),
        };
        let mut group = (0, reg.viewed(View::Xmm));
        for Piece { lane, bytes, origin } in pieces {
            let lane = first_lane + lane;
            let inst = match (bytes, lane) {
                (32.., 0) if self.func.buffer(access.buffer).is_streamed => {
                    self.has_streamed = true;
                    self.inst(STORENTPS, &[reg.viewed(View::holding(bytes))])
                }
                (16.., 0) => self.inst(STOREUPS, &[reg.viewed(View::holding(bytes))]),
                (16.., _) => self.extract(reg, lane, bytes),
                _ => {
                    if group.0 != lane / 16 {
                        group = (lane / 16, self.part(reg, lane / 16 * 16, 16));
                    }
                    self.store_from_group(group.1, lane % 16, bytes)
                }
            };
            let address = self.run_address(runs, origin);
            self.effect(inst.memory(address));
        }
    }

    fn store_from_group(&self, group: Reg, lane: usize, bytes: usize) -> Inst {
        match (bytes, lane) {
            (8, 0) => self.inst(STOREQ, &[group]),
            (8, _) => self.inst(STOREHPS, &[group]),
            (4, 0) => self.inst(STORED, &[group]),
            _ => self.inst([PEXTRB, PEXTRW, EXTRACTPS][bytes.ilog2() as usize], &[group]).immediate(lane / bytes),
        }
    }

    /// Two whole registers as one twice as wide.
    pub(super) fn join(&mut self, [low, high]: [Reg; 2]) -> Reg {
        let bytes = high.view().bytes();
        let (view, opcode) = (View::holding(2 * bytes), if bytes == 16 { INSERT128 } else { INSERT256 });
        self.define(view, self.inst(opcode, &[low.viewed(view), high]).immediate(1).reading(bytes))
    }

    /// Takes 16 or 32 bytes, from byte `lane` on.
    fn extract(&self, whole: Reg, lane: usize, bytes: usize) -> Inst {
        self.inst(if bytes == 16 { EXTRACT128 } else { EXTRACT256 }, &[whole]).immediate(lane / bytes)
    }

    /// The `bytes` of a register from byte `lane` on.
    pub(super) fn part(&mut self, whole: Reg, lane: usize, bytes: usize) -> Reg {
        let view = View::holding(bytes);
        let groups = match lane {
            ..16 => whole.viewed(view),
            _ => self.define(view, self.extract(whole, lane, view.bytes())),
        };
        match lane % 16 {
            0 => groups,
            shift => self.define(view, self.inst(PSRLDQ, &[groups]).immediate(shift)),
        }
    }
}
