//! The arguments that subcommands share: the op, and how to compile it.

use crate::files::read_text;
use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use poolc::{Description, Direction, Options, Schedule, Target};
use serde_json::Value;
use std::num::NonZeroUsize;
use std::path::Path;

/// A description on the command line. Its flags come from the library's table of keys.
pub struct Spec {
    source: String,
    flags: Vec<(&'static str, String)>,
}

#[derive(Args)]
pub struct Compiler {
    /// native, cranelift, avx2, avx512 or avx512vbmi; where nothing is run, also a target triple
    #[arg(long, default_value = "native")]
    target: Target,
    /// Force a schedule, or part of one, as `poolc bench` prints it
    #[arg(long, value_name = "JSON", conflicts_with = "schedule_seed")]
    schedule: Option<Schedule>,
    /// Draw a random schedule from this seed
    #[arg(long, value_name = "SEED")]
    schedule_seed: Option<u64>,
}

/// One direction of an op, and how to compile it.
#[derive(Args)]
pub struct Job {
    /// What to compute
    #[arg(long, default_value = "forward", ignore_case = true)]
    direction: DirectionName,
    #[command(flatten)]
    compiler: Compiler,
    #[command(flatten)]
    pub spec: Spec,
}

#[derive(Clone, Copy, ValueEnum)]
enum DirectionName {
    /// x to y, and indices if the op has them
    Forward,
    /// dy and x to dx. Sums and averages take no x, unless they skip NaN
    Backward,
    /// dy and indices to dx
    BackwardFromIndices,
    /// y and indices to x
    Unpool,
}

impl Spec {
    pub fn description(&self) -> Result<Description> {
        let (source, path) = (&self.source, Path::new(&self.source));
        let is_path =
            source == "-" || path.is_file() || source.contains(std::path::is_separator) || source.ends_with(".json");
        let base = if source.contains('{') && !path.is_file() {
            Description::from_json(source)?
        } else if is_path {
            Description::from_json(&read_text(path, Description::MAX_BYTES)?).with_context(|| source.clone())?
        } else {
            Description::default().op(source)
        };
        Ok(self.flags.iter().fold(base, |description, (key, text)| description.set(key, flag_value(key, text))))
    }
}

/// JSON, a list such as `3,3` or `3x3` in which `?` is unknown, or else a word. The library judges the result.
fn flag_value(key: &str, text: &str) -> Value {
    let item = |item: &str| serde_json::from_str(&item.replace('?', "null").to_lowercase());
    let list = || text.split([',', 'x', 'X']).map(item).collect();
    match serde_json::from_str(text).or_else(|_| item(text)).or_else(|_| list()) {
        Ok(extent @ Value::Number(_)) if key == "shape" => vec![extent].into(),
        value => value.unwrap_or_else(|_| text.into()),
    }
}

impl Args for Spec {
    fn augment_args(command: Command) -> Command {
        let help = "A JSON file (- for standard input), inline JSON, or an op. Flags add to it or override it";
        let flags = Description::KEYS.map(|key| {
            let long = key.name.replace('_', "-");
            let flag = Arg::new(key.name).value_name("VALUE").help(key.help).help_heading("Description");
            let flag = flag.aliases((long != key.name).then_some(key.name)).long(long);
            if key.is_switch {
                flag.num_args(0..=1).default_missing_value("true")
            } else {
                flag.allow_hyphen_values(true)
            }
        });
        command.arg(Arg::new("SPEC").required(true).help(help)).args(flags)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Spec {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let text = |name| matches.get_one::<String>(name).cloned();
        let flags = Description::KEYS.iter().filter_map(|key| Some((key.name, text(key.name)?))).collect();
        Ok(Self { source: text("SPEC").unwrap_or_default(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|spec| *self = spec)
    }
}

impl Compiler {
    pub fn options(&self) -> Options {
        let (target, schedule) = (self.target.clone(), self.schedule.clone().unwrap_or_default());
        Options { threads: None, target, schedule, schedule_seed: self.schedule_seed }
    }
}

impl Job {
    pub fn direction(&self) -> Direction {
        match self.direction {
            DirectionName::Forward => Direction::Forward,
            DirectionName::Backward => Direction::Backward,
            DirectionName::BackwardFromIndices => Direction::BackwardFromIndices,
            DirectionName::Unpool => Direction::Unpool,
        }
    }

    /// For code that is only shown or written.
    pub fn options(&self) -> Options {
        self.compiler.options()
    }

    /// For a kernel, which would otherwise ignore a schedule that is not for its forward program.
    pub fn kernel_options(&self, threads: Option<NonZeroUsize>) -> Result<Options> {
        let applies = self.compiler.schedule.is_none() || self.direction() == Direction::Forward;
        ensure!(applies, "--schedule runs only with --direction forward; --schedule-seed runs with any");
        Ok(Options { threads: threads.map(NonZeroUsize::get), ..self.options() })
    }
}
