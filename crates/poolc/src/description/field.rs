//! Typed readers of JSON values, whose errors name the field and quote the value.

use crate::error::{Error, Result};
use serde_json::{Map, Value};
use std::fmt::Display;

/// The greatest kernel, stride, dilation or pad.
pub const MAX_STEP: i64 = 1 << 40;

/// The keys of an object. An absent object has none.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub Option<&'a Map<String, Value>>);

/// A named value. An absent one is `null`.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

/// How a value for each of some axes may be written.
#[derive(Clone, Copy)]
pub struct PerAxis {
    pub count: usize,
    pub spelling: Spelling,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    FullList,
    /// Or one bare value for all axes.
    ListOrBare,
    /// Or one value for all axes, bare or in a list.
    ListOrOne,
}

impl<'a> Fields<'a> {
    pub fn get(self, name: &'a str) -> Field<'a> {
        Field { name, value: self.0.and_then(|map| map.get(name)).unwrap_or(&Value::Null) }
    }

    /// The field that has two names, under the one it was given.
    pub fn get_either(self, name: &'a str, alias: &'a str) -> Result<Field<'a>> {
        match (self.get(name), self.get(alias)) {
            (field, other) if !other.is_set() => Ok(field),
            (field, other) if !field.is_set() => Ok(other),
            (_, other) => Err(other.error(format_args!("repeats {name}"))),
        }
    }

    /// Refuses any key outside these groups.
    pub fn allow(self, groups: &[&[&str]]) -> Result<()> {
        let known = || groups.iter().copied().flatten().copied();
        let Some(key) = self.0.into_iter().flat_map(Map::keys).find(|key| !known().any(|name| name == *key)) else {
            return Ok(());
        };
        let key = abridge(key.escape_debug());
        let problem = match closest(&key, known()) {
            Some(name) => format!("unknown key; did you mean {name}?"),
            None if known().next().is_none() => "unknown key; this op takes none".into(),
            None => format!("unknown key; expected {}", one_of(known())),
        };
        Err(Error::description(&key, problem))
    }
}

impl<'a> Field<'a> {
    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    /// An error whose sentence has the value as its subject.
    pub fn error(self, predicate: impl Display) -> Error {
        Error::description(self.name, format!("{} {predicate}", abridge(self.value)))
    }

    pub fn expected(self, what: impl Display) -> Error {
        let got = if self.is_set() { abridge(self.value) } else { "nothing".into() };
        Error::description(self.name, format!("expected {what}, got {got}"))
    }

    /// Gives [`Self::error`] if `is_wrong`.
    pub fn refuse_if(self, is_wrong: bool, predicate: impl Display) -> Result<()> {
        if is_wrong { Err(self.error(predicate)) } else { Ok(()) }
    }

    pub fn optional<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        self.is_set().then(|| read(self)).transpose()
    }

    /// The entries of a list, each under this field's name.
    pub fn list(self) -> Option<impl ExactSizeIterator<Item = Self> + Clone> {
        self.value.as_array().map(|list| list.iter().map(move |value| Self { value, ..self }))
    }

    /// `true` or 1, `false` or 0.
    pub fn flag(self, default: bool) -> Result<bool> {
        match (self.value, self.value.as_u64()) {
            (Value::Null, _) => Ok(default),
            (Value::Bool(flag), _) => Ok(*flag),
            (_, Some(bit @ 0..=1)) => Ok(bit == 1),
            _ => Err(self.expected("true, false, 1 or 0")),
        }
    }

    /// The value as a whole number, if it is one. It saturates, which leaves a huge one to the limits.
    pub fn as_whole(self) -> Option<i128> {
        let float = || self.value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        self.value.as_i64().map(i128::from).or_else(float)
    }

    pub fn whole(self, least: i64) -> Result<i64> {
        let whole = self.as_whole().filter(|whole| *whole >= least.into());
        let whole = whole.ok_or_else(|| self.expected(format_args!("a whole number of at least {least}")))?;
        Ok(whole.try_into().unwrap_or(i64::MAX))
    }

    /// A kernel, stride, dilation or pad.
    pub fn step(self, least: i64) -> Result<i64> {
        match self.whole(least)? {
            step @ ..=MAX_STEP => Ok(step),
            _ => Err(Error::Limit(format!("{}: {} is past the limit of 2^40", self.name, self.value))),
        }
    }

    /// The padding before and after an axis.
    pub fn pair(self) -> Result<(i64, i64)> {
        match self.value.as_array().map(Vec::as_slice) {
            Some([before, after]) => {
                Ok((Self { value: before, ..self }.step(0)?, Self { value: after, ..self }.step(0)?))
            }
            _ => Err(self.expected("a pair [before, after]")),
        }
    }

    /// A number, or `"inf"`, `"-inf"` or `"nan"`, which JSON cannot write as one.
    pub fn number(self) -> Result<f64> {
        let spelled = || self.value.as_str()?.parse().ok().filter(|number: &f64| !number.is_finite());
        self.value.as_f64().or_else(spelled).ok_or_else(|| self.expected("a number"))
    }

    /// A number that `is_valid` accepts, and `what` describes.
    pub fn number_that(self, is_valid: impl Fn(f64) -> bool, what: &str) -> Result<f64> {
        self.number().ok().filter(|number| is_valid(*number)).ok_or_else(|| self.expected(what))
    }

    /// A constant to divide by. A whole one must be exact as an `f64`, which is how the op holds it.
    pub fn divisor(self, is_whole: bool) -> Result<f64> {
        if !is_whole {
            return self.number_that(|number| number.is_finite() && number != 0.0, "a finite number other than 0");
        }
        let exact = self.as_whole().filter(|whole| (1..=1 << f64::MANTISSA_DIGITS).contains(&whole.unsigned_abs()));
        exact.map(|whole| whole as f64).ok_or_else(|| self.expected("a whole number other than 0, of at most 2^53"))
    }

    /// One of some words, in any letter case.
    pub fn word<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(choices, str::eq_ignore_ascii_case)
    }

    /// As [`Self::word`], for a field that has other forms too.
    pub fn find_word<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        self.find(choices, str::eq_ignore_ascii_case)
    }

    /// One of some words, letter for letter.
    pub fn exact_word<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(choices, str::eq)
    }

    /// As [`Self::word`], where the first is the default.
    pub fn word_or_first<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        if self.is_set() { self.word(choices) } else { Ok(choices[0].1) }
    }

    pub fn choose<T: Copy>(self, choices: &[(&str, T)], matches: impl Fn(&str, &str) -> bool) -> Result<T> {
        self.find(choices, matches).ok_or_else(|| self.expected(one_of(choices.iter().map(|choice| choice.0))))
    }

    fn find<T: Copy>(self, choices: &[(&str, T)], matches: impl Fn(&str, &str) -> bool) -> Option<T> {
        let word = self.value.as_str()?;
        choices.iter().find(|choice| matches(choice.0, word)).map(|choice| choice.1)
    }
}

impl PerAxis {
    pub fn read<T: Clone>(self, field: Field, read: impl Fn(Field) -> Result<T>) -> Result<Vec<T>> {
        let Self { count, spelling } = self;
        match field.list() {
            Some(list) if list.len() == count => list.map(read).collect(),
            Some(list) if list.len() == 1 && spelling == Spelling::ListOrOne => {
                list.cycle().take(count).map(read).collect()
            }
            None if field.is_set() && spelling != Spelling::FullList => Ok(vec![read(field)?; count]),
            _ => {
                let bare = if spelling == Spelling::FullList { "" } else { "a number or " };
                Err(field.expected(format_args!("{bare}a list of {count} (one for each pooled axis)")))
            }
        }
    }

    /// Kernels, strides or dilations.
    pub fn steps(self, field: Field) -> Result<Vec<i64>> {
        self.read(field, |entry| entry.step(1))
    }

    pub fn steps_or_ones(self, field: Field) -> Result<Vec<i64>> {
        if field.is_set() { self.steps(field) } else { Ok(vec![1; self.count]) }
    }

    pub fn steps_or(self, field: Field, default: &[i64]) -> Result<Vec<i64>> {
        if field.is_set() { self.steps(field) } else { Ok(default.to_vec()) }
    }

    /// Pads for one side, or both, that default to 0.
    pub fn pads(self, field: Field) -> Result<Vec<i64>> {
        if field.is_set() { self.read(field, |entry| entry.step(0)) } else { Ok(vec![0; self.count]) }
    }

    /// Numbers of adaptive windows, where `null` keeps an extent.
    pub fn output_sizes(self, field: Field, least: i64) -> Result<Vec<Option<i64>>> {
        self.read(field, |entry| entry.optional(|entry| entry.whole(least)))
    }
}

/// Keeps a message readable whatever was put in the description.
fn abridge(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some((cut, _)) = text.char_indices().nth(80) {
        text.replace_range(cut.., "...");
    }
    text
}

fn one_of<'a>(words: impl Iterator<Item = &'a str>) -> String {
    match words.collect::<Vec<_>>().as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        words => words.concat(),
    }
}

/// The name that `word` most likely mistypes.
fn closest<'a>(word: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = names.map(|name| (strsim::jaro_winkler(&word, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
