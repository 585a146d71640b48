//! A position in a text, and the tokens that can be read there.

use super::ParseError;
use super::names::{Names, is_name_char, named};
use crate::{DType, Type};
use std::ops::Range;
use std::str::FromStr;

pub const BYTE_ORDER_MARK: char = '\u{feff}';

pub type Parsed<T> = Result<T, Box<ParseError>>;

/// It always rests at the start of a token, or at the end.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, rest: text.trim_start_matches(BYTE_ORDER_MARK) };
        cursor.advance(0);
        cursor
    }

    pub fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(Box::new(ParseError::new(self.text, self.offset(), message.into())))
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        let token = self.run(|c| is_name_char(c) || "%.".contains(c));
        let found: String = self.rest.chars().take(token.len().clamp(1, 40)).collect();
        match self.is_at_end() {
            true => self.error(format!("expected {what}, but the text ends")),
            false => self.error(format!("expected {what}, found `{}`", found.escape_debug())),
        }
    }

    pub fn sees(&self, token: &str) -> bool {
        let joins = |after: &str| token.ends_with(is_name_char) && after.starts_with(is_name_char);
        self.rest.strip_prefix(token).is_some_and(|after| !joins(after))
    }

    pub fn sees_digit(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_there = self.sees(token);
        if is_there {
            self.advance(token.len());
        }
        is_there
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        self.token("a name", is_name_char, Some)
    }

    pub fn keyword<T: Copy>(&mut self, names: Names<T>) -> Option<T> {
        let word = self.run(|c| is_name_char(c) || c == '.');
        named(names, word).inspect(|_| self.advance(word.len()))
    }

    pub fn one_of<T: Copy>(&mut self, names: Names<T>) -> Parsed<T> {
        let choices = || names.iter().map(|entry| entry.0).collect::<Vec<_>>().join(", ");
        self.keyword(names).map_or_else(|| self.expected(&format!("one of {}", choices())), Ok)
    }

    pub fn integer<T: FromStr>(&mut self) -> Parsed<T> {
        let sign = usize::from(self.sees("-"));
        let digits = self.rest[sign..].bytes().take_while(u8::is_ascii_digit).count();
        match self.rest[..sign + digits].parse() {
            Ok(number) => Ok(number).inspect(|_| self.advance(sign + digits)),
            Err(_) if digits == 0 => self.expected("an integer"),
            Err(_) => self.error("this integer is out of range"),
        }
    }

    /// An integer, or `_` for none.
    pub fn integer_or_hole<T: FromStr>(&mut self) -> Parsed<Option<T>> {
        if self.eat("_") { Ok(None) } else { self.integer().map(Some) }
    }

    pub fn range<T: FromStr>(&mut self) -> Parsed<Range<T>> {
        let start = self.integer()?;
        self.expect("..")?;
        Ok(start..self.integer()?)
    }

    pub fn dtype(&mut self) -> Parsed<DType> {
        self.token("an element type such as f32", is_name_char, dtype_named)
    }

    pub fn vector_type(&mut self) -> Parsed<Type> {
        self.token("a type such as f32 or f32x8", is_name_char, |word| {
            let (dtype, lanes) = word.split_once('x').unwrap_or((word, "1"));
            Some(Type::new(dtype_named(dtype)?, lanes.parse::<u8>().ok()?.into()))
        })
    }

    /// Skips an element whose type comes later, and gives the place to read it from.
    pub fn skip_element(&mut self) -> Parsed<Self> {
        let start = *self;
        self.token("a number", is_element_char, |_| Some(start))
    }

    pub fn element(&mut self, dtype: DType) -> Parsed<u64> {
        self.token(&format!("an element of type {dtype}"), is_element_char, |word| match word.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok().filter(|bits| *bits <= dtype.ones()),
            None if word == "nan" && dtype.is_float() => Some(dtype.encode_float(f64::NAN)),
            None if dtype == DType::F32 => word.parse::<f32>().ok().map(|float| float.to_bits().into()),
            None if dtype.is_float() => word.parse().ok().map(|float| dtype.encode_float(float)),
            None => {
                word.parse().ok().filter(|n| dtype.decode_int(dtype.encode_int(*n)) == *n).map(|n| dtype.encode_int(n))
            }
        })
    }

    pub fn json<T: serde::de::DeserializeOwned>(&mut self) -> Parsed<T> {
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter();
        match stream.next() {
            Some(Ok(value)) => Ok(value).inspect(|_| self.advance(stream.byte_offset())),
            Some(Err(error)) => self.error(format!("in this JSON: {error}")),
            None => self.expected("JSON"),
        }
    }

    fn run(&self, belongs: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len())]
    }

    fn token<T>(&mut self, what: &str, belongs: fn(char) -> bool, read: impl Fn(&'a str) -> Option<T>) -> Parsed<T> {
        let word = self.run(belongs);
        match read(word) {
            Some(item) if !word.is_empty() => Ok(item).inspect(|_| self.advance(word.len())),
            _ => self.expected(what),
        }
    }

    /// Passes some bytes, then any spaces and comments.
    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.trim_start_matches(|c| c != '\n').trim_start();
        }
    }
}

fn dtype_named(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name)
}

fn is_element_char(c: char) -> bool {
    is_name_char(c) || "+-.".contains(c)
}
