//! The table of keys, from which come both the builder's methods and the list that the CLI turns into flags.

use super::Description;
use serde_json::Value;

/// A key of the description.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub help: &'static str,
    /// Naming the key without a value means `true`.
    pub is_switch: bool,
}

/// A number for the builder. Unlike a JSON number, it may be infinite or NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Number(Value);

impl From<f64> for Number {
    fn from(number: f64) -> Self {
        Self(if number.is_finite() { number.into() } else { number.to_string().to_lowercase().into() })
    }
}

impl From<f32> for Number {
    fn from(number: f32) -> Self {
        f64::from(number).into()
    }
}

macro_rules! exact_numbers {
    ($($source:ty),*) => {$(
        impl From<$source> for Number {
            fn from(number: $source) -> Self {
                Self(number.into())
            }
        }
    )*};
}

exact_numbers!(bool, i8, u8, i16, u16, i32, u32, i64, usize, &str);

macro_rules! keys {
    ($($name:ident: $kind:ident, $help:literal;)*) => {
        impl Description {
            /// Every key that a description may have.
            pub const KEYS: [Key; [$($help),*].len()] =
                [$(Key { name: stringify!($name), help: $help, is_switch: keys!(@is_switch $kind) }),*];

            $(keys!(@method $name $kind $help);)*
        }
    };
    (@is_switch switch) => { true };
    (@is_switch $kind:ident) => { false };
    (@method $name:ident word $help:literal) => {
        #[doc = $help]
        pub fn $name(self, word: impl std::fmt::Display) -> Self {
            self.set(stringify!($name), word.to_string())
        }
    };
    (@method $name:ident number $help:literal) => {
        #[doc = $help]
        pub fn $name(self, number: impl Into<Number>) -> Self {
            self.set(stringify!($name), number.into().0)
        }
    };
    (@method $name:ident $kind:ident $help:literal) => {
        #[doc = $help]
        pub fn $name(self, value: impl Into<Value>) -> Self {
            self.set(stringify!($name), value)
        }
    };
}

keys! {
    op: word, "max, min, avg, sum or lp; with a framework, its name for the op";
    shape: json, "The input's extents, outermost first";
    layout: word, "A letter for each axis, as in NCHW. All but N and C are pooled (default: every axis is)";
    dtype: word, "f32 (default), f64, f16, bf16, u8, i8, u16, i16, i32, i64 or bool";
    kernel: json, "The window's size: one number, one for each pooled axis, or global";
    stride: json, "The step between windows (default: the kernel)";
    dilation: json, "The step between a window's cells (default: 1)";
    pad: json, "A number, a number or a before-and-after pair for each pooled axis, valid, same or same_lower";
    ceil: switch, "Round the number of windows up. true drops a last window that starts past the data; keep does not";
    output_size: json, "The number of adaptive windows, in place of a kernel";
    border: word, "What padding holds: ignore (default), constant, edge, reflect, symmetric or wrap";
    fill: number, "The value of a constant border (default: 0)";
    count_pad: switch, "Count ignored padding in an average's divisor";
    divisor: number, "Divide an average by this, whatever the window holds";
    p: number, "The power of lp: above 0, or inf (default: 2)";
    indices: switch, "Also return where each maximum or minimum is";
    nan: word, "propagate (default) or skip";
    framework: word, "Read op and attrs as torch, onnx, tensorflow, openvino, paddle or mindspore does";
    attrs: json, "The framework's arguments, as a JSON object";
}
