//! `poolc bench`: times a kernel with warm caches, and searches for better schedules.

use crate::array::{self, Array};
use crate::spec::Job;
use anyhow::Result;
use clap::Args;
use poolc::{Direction, Error, Kernel, Lowered, Options, Pool, Schedule};
use serde_json::json;
use std::collections::HashSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// Calls are timed in batches of about this many seconds, so that reading the clock costs nothing.
const BATCH_SECONDS: f64 = 1e-4;
/// A search times every draw for this share of `--millis`, and then its best few in full.
const GLANCE: u32 = 50;
const FINALISTS: usize = 4;
/// The finalists take turns, so that a slow spell of the machine falls on all of them.
const ROUNDS: u32 = 5;

#[derive(Args)]
pub struct Bench {
    /// The most threads to use [default: as many as pay]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to time the kernel for
    #[arg(long, default_value_t = 200)]
    millis: u32,
    /// Also time this many random schedules, and print the best
    #[arg(long, value_name = "DRAWS", num_args = 0..=1, default_missing_value = "200")]
    search: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: Job,
}

/// An op and the arrays that it is timed on.
struct Rig {
    pool: Pool,
    direction: Direction,
    inputs: Vec<Array>,
    outputs: Vec<Array>,
}

struct Candidate {
    kernel: Kernel,
    schedule: Schedule,
    seconds: f64,
}

impl Bench {
    pub fn execute(&self, out: &mut impl Write) -> Result<()> {
        let (pool, direction) = (self.job.spec.description()?.pool()?, self.job.direction());
        let (options, budget) = (self.job.kernel_options(self.threads)?, Duration::from_millis(self.millis.into()));
        let inputs = array::random_inputs(&pool, direction, &mut fastrand::Rng::with_seed(0))?;
        let mut rig = Rig { outputs: array::outputs(&pool, direction)?, pool, direction, inputs };
        let mut chosen = rig.candidate(&options)?;
        chosen.seconds = rig.time(&chosen.kernel, budget)?;
        let compile_ms = 1e3 * rig.compile_seconds(&options, chosen.seconds)?;
        let search = self.search.map(|draws| rig.search(&mut chosen, draws, budget)).transpose()?;

        let bytes: usize = rig.inputs.iter().chain(&rig.outputs).map(|array| array.bytes.len()).sum();
        let (time_us, gb_per_s) = (1e6 * chosen.seconds, 1e-9 * bytes as f64 / chosen.seconds);
        let mut report =
            json!({"time_us": time_us, "gb_per_s": gb_per_s, "compile_ms": compile_ms, "schedule": chosen.schedule});
        let mut text = format!("time      {time_us:.3} us\nspeed     {gb_per_s:.1} GB/s\n");
        text += &format!("compile   {compile_ms:.2} ms\nschedule  {}", chosen.schedule);
        if let Some((tried, best)) = search {
            let best = best.as_ref().unwrap_or(&chosen);
            let (time_us, ratio, seed) =
                (1e6 * best.seconds, chosen.seconds / best.seconds, best.kernel.options().schedule_seed);
            report["best"] =
                json!({"tried": tried, "time_us": time_us, "ratio": ratio, "seed": seed, "schedule": best.schedule});
            text += &format!(
                "\nbest      {time_us:.3} us of {tried} schedules\nratio     {ratio:.2}\nschedule  {}",
                best.schedule
            );
        }
        Ok(writeln!(out, "{}", if self.json { report.to_string() } else { text })?)
    }
}

impl Rig {
    fn candidate(&self, options: &Options) -> poolc::Result<Candidate> {
        let schedule = Lowered::new(&self.pool, self.direction, options)?.schedule().clone();
        Ok(Candidate { kernel: Kernel::new(self.pool.clone(), options.clone())?, schedule, seconds: f64::INFINITY })
    }

    /// The median seconds of a call.
    fn time(&mut self, kernel: &Kernel, budget: Duration) -> Result<f64> {
        let mut call = array::bind(kernel, self.direction, &self.inputs, &mut self.outputs)?;
        call()?;
        let (start, mut calls, mut samples) = (Instant::now(), 1, vec![]);
        while samples.is_empty() || start.elapsed() < budget {
            let each = seconds(|| (0..calls).try_for_each(|_| call()))?.1 / f64::from(calls);
            samples.push(each);
            calls = ((BATCH_SECONDS / each) as u32).clamp(1, 2 * calls);
        }
        Ok(median(samples))
    }

    /// Directions other than forward compile in their first call, which takes that much longer than `call_seconds`.
    fn compile_seconds(&mut self, options: &Options, call_seconds: f64) -> Result<f64> {
        let samples = (0..ROUNDS).map(|_| {
            let (kernel, forward) = seconds(|| Kernel::new(self.pool.clone(), options.clone()))?;
            if self.direction == Direction::Forward {
                return Ok(forward);
            }
            let call = array::bind(&kernel, self.direction, &self.inputs, &mut self.outputs)?;
            Ok((seconds(call)?.1 - call_seconds).max(0.0))
        });
        samples.collect::<Result<_>>().map(median)
    }

    /// Gives how many schedules were timed, and the best if it beats `chosen`, which is timed again beside it.
    fn search(&mut self, chosen: &mut Candidate, draws: u64, budget: Duration) -> Result<(usize, Option<Candidate>)> {
        let (mut seen, mut finalists) = (HashSet::from([chosen.schedule.to_string()]), vec![]);
        for seed in 0..draws {
            let mut drawn =
                match self.candidate(&Options { schedule_seed: Some(seed), ..chosen.kernel.options().clone() }) {
                    // A careless schedule may ask for too much code or scratch.
                    Err(Error::Limit(_)) => continue,
                    drawn => drawn?,
                };
            if seen.insert(drawn.schedule.to_string()) {
                drawn.seconds = self.time(&drawn.kernel, budget / GLANCE)?;
                finalists.push(drawn);
                finalists.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
                finalists.truncate(FINALISTS);
            }
        }
        let mut field: Vec<_> =
            finalists.iter_mut().chain([&mut *chosen]).map(|candidate| (candidate, vec![])).collect();
        for _ in 0..ROUNDS {
            for (candidate, samples) in &mut field {
                samples.push(self.time(&candidate.kernel, budget / ROUNDS)?);
            }
        }
        field.into_iter().for_each(|(candidate, samples)| candidate.seconds = median(samples));
        let best = finalists.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok((seen.len(), best.filter(|best| best.seconds < chosen.seconds)))
    }
}

fn seconds<T>(work: impl FnOnce() -> poolc::Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
