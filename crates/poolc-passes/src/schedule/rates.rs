//! The numbers of the cost model, in cycles unless they say otherwise.
//!
//! These are shares of time, and not latencies. They were fitted together on AMD Zen 3 and Zen 5, to minimise the time
//! of the chosen schedules over the benchmark's cases and some sweeps, so one alone means little. AVX-512 shares them,
//! since a fit of its own did no better on cases that it had not seen.

// Instructions.
pub const LOAD: f64 = 0.69;
pub const STORE: f64 = 1.5;
/// On top of `LOAD` or `STORE`, for a vector that straddles two cache lines.
pub const SPLIT_LOAD: f64 = 0.41;
pub const SPLIT_STORE: f64 = 1.3;
pub const ARITHMETIC: f64 = 0.49;
/// A conversion, and a division or a square root.
pub const CONVERSION: f64 = 0.7;
pub const DIVISION: f64 = 3.0;
/// For a vector that is narrowed alone, and not with its neighbour.
pub const LONE_NARROWING: f64 = 1.5;
/// A long formula that has too few others to take turns with, as a multiple of one that has enough.
pub const UNWOVEN: f64 = 1.4;
pub const SHUFFLE: f64 = 0.53;
/// A shuffle that follows no pattern, as a multiple of one that does.
pub const IRREGULAR: f64 = 2.5;
/// To put the halves of twins in one vector, or to take them out.
pub const JOINING: f64 = 0.3;
/// A block of twins takes this many times what its parts add up to.
pub const TWINS: f64 = 1.1;
/// For each combination whose operand has no register.
pub const SPILL: f64 = 0.46;
/// A combination of two tuples whose order is only known from their indices, as a multiple of a plain one.
pub const ORDERING: f64 = 2.5;
/// For each cell of a scatter, and of one whose neighbours go to lines of their own.
pub const SCATTER: f64 = 2.7;
pub const SPREAD_SCATTER: f64 = 3.6;

// Loops.
pub const BLOCK: f64 = 0.3;
/// A block with a check hands its flags to the next through memory.
pub const CHECKED_BLOCK: f64 = 6.0;
/// A block that looks for the indices of its own cells first puts those in lanes.
pub const AIMED_BLOCK: f64 = 3.0;
/// To enter and leave the loop along a row of blocks.
pub const ROW_LOOP: f64 = 3.0;
/// For a cell that learns its taps at run time, as so many more taps.
pub const MOVING_TAPS: f64 = 12.0;
/// For lanes that follow uneven windows at run time, as so many more combinations.
pub const DRIFT_MASKS: f64 = 8.0;
/// To learn whether an interleaved window has one more tap, and to take it.
pub const LAST_TAP: f64 = 6.0;
/// To enter and leave a loop over taps.
pub const TAP_LOOP: f64 = 40.0;
/// For each vector of a scan: three steps that each load two and store one.
pub const SCAN: f64 = 10.0;
/// A row of a scan waits this long for the stores of the one before, and longer if it ends in part of a vector.
pub const SCAN_ROW: f64 = 20.0;
pub const RAGGED_SCAN_ROW: f64 = 50.0;
/// The share of time that an op loses in a tile half as long as the block that it would like.
pub const CRAMPED: f64 = 0.18;
/// What a cell costs beside its share of a block's halo, as so many taps.
pub const OWN_TAPS: f64 = 5.0;
pub const TASK: f64 = 120.0;
/// The share of one task that the other threads spend waiting for the last.
pub const IMBALANCE: f64 = 0.8;
/// Threads begin to pay on a job of about this length.
pub const THREADED: f64 = 40000.0;

// Code.
/// Code this long, in instructions, counts as twice as slow: it takes time to compile, and to fetch.
pub const LONG_CODE: f64 = 5000.0;
/// The same, as a share of the time, for each further copy of a chain that a tile needs.
pub const TILE_COPY: f64 = 0.08;

// Caches.
/// The share of L1 that keeps what neighbouring blocks read.
pub const KEPT_SHARE: f64 = 0.4;
/// For each vector of an argument that a neighbouring block has read, but that has since left L1.
pub const REFETCH: f64 = 0.8;
/// For each cache line of an argument, if all of them fit in L2 and if they do not.
pub const NEAR_LINE: f64 = 1.4;
pub const FAR_LINE: f64 = 2.8;
/// On top of that, for each line beyond the caches. Streams that are read together share it.
pub const DISTANT_LINE: f64 = 3.0;

// Misses, as multiples of the time of an argument's line.
/// For each vector that a block reads and that its neighbours have not left in L1.
pub const FETCH: f64 = 0.06;
/// The prefetcher follows this many rows at once. Each further one costs this for each block, in the caches and beyond.
pub const FOLLOWED_ROWS: f64 = 8.0;
pub const NEAR_ROW: f64 = 0.18;
pub const DISTANT_ROW: f64 = 0.4;
/// With more rows than this it follows none, and beyond the caches they are no better than one stream.
pub const MOST_ROWS: f64 = 32.0;
/// Nor are rows that take turns, if each turn reads or passes over more bytes than this, and not in order.
pub const LONGEST_TURN: f64 = 448.0;
pub const WIDEST_TURN: f64 = 1120.0;
/// Going to and fro between more rows of one page than this takes so many times as long, beyond the caches.
pub const FEW_ROWS: i64 = 4;
pub const TO_AND_FRO: f64 = 2.0;
/// A block that takes a piece of each of more rows than this fetches as a loop over them would.
pub const STRIP_ROWS: f64 = 64.0;
/// What a streamed store saves.
pub const STREAMED: f64 = 1.0;
/// Streamed stores can be several times slower if a block spreads them over more rows than this, with fewer lines than
/// this in each. Each of those lines then costs `SCATTERED_STREAM`.
pub const STREAMED_ROWS: f64 = 2.0;
pub const STREAMED_LINES: f64 = 4.0;
pub const SCATTERED_STREAM: f64 = 3.0;
/// For each row that a block uses beyond the ways of its set in L1.
pub const CONFLICT: f64 = 1.5;
/// For each line, once more rows than this share a set, and again for each time as many.
pub const THRASHING_ROWS: f64 = 12.0;
pub const THRASHING: f64 = 2.0;
/// The same for rows beyond the caches, whatever their sets, up to three times as many.
pub const SERVED_ROWS: f64 = 16.0;
pub const UNSERVED: f64 = 0.7;

// Tiles.
/// To put 32 bytes in scratch, on top of their store and their load.
pub const HANDOVER: f64 = 0.8;
/// For each 32 bytes of scratch that is well past the size of L1, of L2 and of the last cache.
pub const PAST_L1: f64 = 2.8;
pub const PAST_L2: f64 = 2.0;
pub const PAST_LAST: f64 = 30.0;
/// For each separate piece of an argument in a tile, as so many bytes that are fetched in vain.
pub const PIECE_BYTES: f64 = 190.0;
/// The same for a piece of whole lines that a loop over taps can prefetch.
pub const TIDY_PIECE_BYTES: f64 = 40.0;
/// Beyond the caches, either costs this many times as much.
pub const DISTANT_PIECE: f64 = 3.5;
