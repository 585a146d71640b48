//! The schedule: every choice that a pass makes, as data that prints, parses and can be forced.
//!
//! Passes hold no tuning. They ask a [`Scheduler`], which answers from a given schedule as far as that goes, and past
//! it from the cost model ([`choose`]) or by chance ([`random`]).

mod axis;
mod blocks;
mod choose;
mod lanes;
mod memory;
mod misses;
mod price;
mod random;
mod rates;
mod row;
mod tally;
mod tiles;
mod work;

use crate::scope::Scope;
use crate::tile::Chain;
use memory::Site;
use poolc_ir::{Func, Machine, Window};
use serde::{Deserialize, Serialize};

const PEEL: Peel = Peel { rows: 8, lanes: 48 };
const UNROLL: u16 = 160;
const SHORTEST_STREAM: u16 = Machine::PAGE_BYTES as u16;

/// Lists have an entry for each op that their pass can rewrite, in order. Axes are those of the lowered op.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {
    /// For `lower`: whether values reach their indices by a gather, and not by a scatter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gather: Option<bool>,
    /// For `separate`: the axes that each stage reduces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Vec<Vec<usize>>>,
    /// For `factor`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub factors: Vec<Vec<Factor>>,
    /// For `tile`: the output cells of a task, on each axis.
    pub tile: Option<Vec<i64>>,
    /// For `scan`: the cells of a scanned block on each axis, or none to leave the op alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scans: Vec<Option<Vec<i64>>>,
    /// For `jam`.
    pub blocks: Vec<Block>,
    /// For `jam` and `hint`: how many bytes ahead arguments are prefetched, or 0 if they are not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefetch: Option<u16>,
    /// For `hint`: where `prefetch` is 0, the same for long loops over taps that skip from row to row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefetch_taps: Option<u16>,
    /// For `elide`.
    pub peel: Option<Peel>,
    /// For `vectorise`: about how many loads a block makes before its taps stay in a loop.
    pub unroll: Option<u16>,
    /// For `vectorise`: the fewest bytes in each of the streams that a loop over taps reads at once, or 0 for one stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortest_stream: Option<u16>,
    /// For `hint`: the fewest bytes in each of the parts of a loop that take turns, or 0 to leave loops whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortest_braid: Option<u16>,
    /// For `hint`: whether stores of whole lines go past the caches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Factor {
    /// First reduce runs of this many neighbouring taps.
    Runs(i64),
    /// First reduce the taps that are this many apart.
    Interleave(i64),
}

/// A register block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    pub size: Vec<i64>,
    /// The axes from the first up to the second give the lanes.
    pub lanes: [usize; 2],
    /// Taps along the lanes are reached by shuffles, and not by loads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shifted: bool,
    /// The axis on which the block is halved, for the two halves of each vector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twins: Option<usize>,
}

/// Into how many pieces a loop may be cut, by whether its axis gives rows or lanes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peel {
    pub rows: usize,
    pub lanes: usize,
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

impl std::str::FromStr for Schedule {
    type Err = crate::Error;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text).map_err(|error| crate::Error::Declined(format!("bad schedule: {error}")))
    }
}

pub struct Scheduler {
    pub machine: Machine,
    /// Whether it may choose a gather that faults on a caller's index outside its window. Only a caller who can then
    /// run a scatter should allow that.
    pub may_speculate: bool,
    given: Schedule,
    used: Schedule,
    chance: Option<fastrand::Rng>,
}

/// Records and returns the next entry of a list: the given one, or else what `choose` says.
fn next<T: Clone>(given: &[T], used: &mut Vec<T>, choose: impl FnOnce() -> T) -> T {
    let choice = given.get(used.len()).cloned().unwrap_or_else(choose);
    used.push(choice.clone());
    choice
}

fn site<'a>(machine: &'a Machine, func: &'a Func) -> Site<'a> {
    Site { machine, buffers: &func.buffers }
}

impl Scheduler {
    pub fn new(machine: Machine, given: Schedule) -> Self {
        Self { machine, may_speculate: false, given, used: Schedule::default(), chance: None }
    }

    /// Draws a legal schedule, for the fuzzer and for searches.
    pub fn random(machine: Machine, seed: u64) -> Self {
        Self { chance: Some(fastrand::Rng::with_seed(seed)), ..Self::new(machine, Schedule::default()) }
    }

    /// The choices made so far.
    pub fn schedule(&self) -> &Schedule {
        &self.used
    }

    /// The generator, for the choices that are left to chance. The rest stay sensible, so that a draw is worth timing.
    fn draw(chance: &mut Option<fastrand::Rng>) -> Option<&mut fastrand::Rng> {
        chance.as_mut().and_then(|rng| (rng.u8(..3) > 0).then_some(rng))
    }

    pub(crate) fn gathers(&mut self, gathered: &Func, scattered: &Func, speculates: bool) -> bool {
        let takes_tile =
            |func| self.given.tile.as_ref().is_none_or(|tile| Chain::of(func).is_some_and(|chain| chain.allows(tile)));
        let gathers = self.given.gather.unwrap_or_else(|| match Self::draw(&mut self.chance) {
            _ if speculates && !self.may_speculate => false,
            _ if takes_tile(gathered) != takes_tile(scattered) => takes_tile(gathered),
            Some(rng) => rng.u8(..4) > 0,
            None => choose::gathers(&self.machine, gathered, scattered),
        });
        *self.used.gather.insert(gathers)
    }

    pub(crate) fn stages(&mut self, func: &Func, window: &Window) -> Vec<Vec<usize>> {
        next(&self.given.stages, &mut self.used.stages, || match Self::draw(&mut self.chance) {
            Some(rng) => random::stages(rng, window),
            None => choose::stages(site(&self.machine, func), window),
        })
    }

    pub(crate) fn factors(&mut self, func: &Func, window: &Window, axis: usize) -> Vec<Factor> {
        next(&self.given.factors, &mut self.used.factors, || match Self::draw(&mut self.chance) {
            Some(rng) => random::factors(rng, window, axis),
            None => choose::factors(site(&self.machine, func), window, axis),
        })
    }

    pub(crate) fn tile(&mut self, func: &Func, chain: &Chain) -> Vec<i64> {
        let tile = self.given.tile.clone().unwrap_or_else(|| match Self::draw(&mut self.chance) {
            Some(rng) => random::tile(rng, chain),
            None => choose::tile(site(&self.machine, func), chain),
        });
        self.used.tile.insert(tile).clone()
    }

    pub(crate) fn scan(&mut self, func: &Func, window: &Window, axis: usize) -> Option<Vec<i64>> {
        next(&self.given.scans, &mut self.used.scans, || match Self::draw(&mut self.chance) {
            Some(rng) => random::scan(rng, window, axis),
            None => choose::scan(site(&self.machine, func), window, axis),
        })
    }

    pub(crate) fn block(&mut self, func: &Func, window: &Window, scope: &Scope) -> Block {
        next(&self.given.blocks, &mut self.used.blocks, || match Self::draw(&mut self.chance) {
            Some(rng) => random::block(rng, window),
            None => blocks::best(site(&self.machine, func), window, scope).0,
        })
    }

    pub(crate) fn prefetch(&mut self, func: &Func) -> i64 {
        let ahead = self.given.prefetch.or(self.used.prefetch).unwrap_or_else(|| match Self::draw(&mut self.chance) {
            Some(rng) => random::bytes(rng),
            None => choose::prefetch(site(&self.machine, func)),
        });
        (*self.used.prefetch.insert(ahead)).into()
    }

    pub(crate) fn prefetch_taps(&mut self, func: &Func) -> i64 {
        let ahead = self.given.prefetch_taps.unwrap_or_else(|| match Self::draw(&mut self.chance) {
            Some(rng) => random::bytes(rng),
            None => choose::prefetch_taps(site(&self.machine, func)),
        });
        (*self.used.prefetch_taps.insert(ahead)).into()
    }

    pub(crate) fn shortest_braid(&mut self, func: &Func) -> i64 {
        let shortest = self.given.shortest_braid.unwrap_or_else(|| match Self::draw(&mut self.chance) {
            Some(rng) => random::bytes(rng),
            None => choose::shortest_braid(site(&self.machine, func)),
        });
        (*self.used.shortest_braid.insert(shortest)).into()
    }

    pub(crate) fn is_streamed(&mut self, func: &Func) -> bool {
        let is_streamed = self.given.stream.unwrap_or_else(|| match Self::draw(&mut self.chance) {
            Some(rng) => rng.bool(),
            None => site(&self.machine, func).is_streamed(),
        });
        *self.used.stream.insert(is_streamed)
    }

    pub(crate) fn peel(&mut self) -> Peel {
        *self
            .used
            .peel
            .insert(self.given.peel.unwrap_or_else(|| Self::draw(&mut self.chance).map_or(PEEL, random::peel)))
    }

    pub(crate) fn unroll(&mut self) -> i64 {
        let unroll = self.given.unroll.unwrap_or_else(|| Self::draw(&mut self.chance).map_or(UNROLL, random::unroll));
        (*self.used.unroll.insert(unroll)).into()
    }

    pub(crate) fn shortest_stream(&mut self) -> i64 {
        let drawn = || Self::draw(&mut self.chance).map_or(SHORTEST_STREAM, random::bytes);
        (*self.used.shortest_stream.insert(self.given.shortest_stream.unwrap_or_else(drawn))).into()
    }
}
