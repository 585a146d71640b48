//! `poolc fuzz`: checks the library's random cases on every core.

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use poolc::Target;
use poolc::fuzz::{Case, Outcome};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

#[derive(Args)]
pub struct Fuzz {
    /// How many cases to check
    #[arg(long, default_value_t = 1000, value_name = "N")]
    cases: u64,
    /// Names the sequence of cases
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Check just this case, as a failure prints it
    #[arg(long, value_name = "JSON", conflicts_with_all = ["cases", "seed"])]
    case: Option<Case>,
    /// Run every case on this target [default: any that this CPU runs]
    #[arg(long)]
    target: Option<Target>,
    /// How many cases to check at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop after this many failures
    #[arg(long, default_value = "1", value_name = "N")]
    failures: NonZeroUsize,
    /// Print each case before it runs, to find one that kills the process
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Default)]
struct Tally {
    agreed: u64,
    failed: usize,
    /// By the limit that was met.
    skipped: BTreeMap<String, u64>,
}

impl Fuzz {
    pub fn execute(&self, out: &mut impl Write) -> Result<()> {
        let cases = if self.case.is_some() { 1 } else { self.cases };
        let jobs = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        // It draws only on a terminal.
        let bar =
            ProgressBar::new(cases).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?);
        let next = AtomicU64::new(0);
        let tally = thread::scope(|scope| {
            let (sender, outcomes) = mpsc::channel();
            for _ in 0..cases.min(jobs as u64) {
                let (sender, bar) = (sender.clone(), &bar);
                let mut numbers =
                    std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(move |n| *n < cases);
                // A job stops once nobody is listening.
                let job = move || numbers.try_for_each(|number| sender.send((number, self.check(number, bar))).ok());
                thread::Builder::new().spawn_scoped(scope, job).context("cannot start that many jobs")?;
            }
            drop(sender);
            self.tally(outcomes, &bar)
        });
        bar.finish_and_clear();
        let Tally { agreed, failed, skipped } = tally?;
        let summary = format!("{agreed} agreed, {} skipped, {failed} failed", skipped.values().sum::<u64>());
        ensure!(failed == 0, summary);
        skipped.iter().try_for_each(|(limit, count)| writeln!(out, "skipped {count}: {limit}"))?;
        Ok(writeln!(out, "{summary}")?)
    }

    fn check(&self, number: u64, bar: &ProgressBar) -> poolc::Result<Outcome> {
        let mut case = self.case.clone().unwrap_or_else(|| Case::draw(self.seed, number));
        if let Some(target) = &self.target {
            case.target = target.to_string();
        }
        if self.verbose {
            report(bar, number, case.command());
        }
        case.check()
    }

    fn tally(&self, outcomes: mpsc::Receiver<(u64, poolc::Result<Outcome>)>, bar: &ProgressBar) -> Result<Tally> {
        let mut tally = Tally::default();
        for (number, outcome) in outcomes {
            bar.inc(1);
            match outcome? {
                Outcome::Agreed => tally.agreed += 1,
                Outcome::Skipped(limit) => *tally.skipped.entry(limit).or_default() += 1,
                Outcome::Failed(failure) => {
                    report(bar, number, format!("{failure}\n"));
                    tally.failed += 1;
                }
            }
            if tally.failed == self.failures.get() {
                break;
            }
        }
        Ok(tally)
    }
}

fn report(bar: &ProgressBar, number: u64, text: String) {
    _ = bar.suspend(|| writeln!(io::stderr(), "case {number}: {text}"));
}
