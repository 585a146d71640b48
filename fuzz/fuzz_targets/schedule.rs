//! Schedule JSON: one that parses prints back, and is either refused or gives the right answer.
#![no_main]

use poolc::{Description, Direction, Options, Schedule};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(schedule) = text.parse::<Schedule>() else { return };
    assert_eq!(schedule.to_string().parse::<Schedule>().unwrap(), schedule);
    for description in [
        Description::max().shape([3, 9, 20]).layout("CHW").kernel(3).stride(2).pad(1),
        Description::avg().shape([12, 11, 5]).layout("HWC").kernel([9, 4]).stride(1).pad("same"),
    ] {
        let options = Options { schedule: schedule.clone(), threads: Some(1), ..Options::default() };
        let Some(kernel) = poolc_fuzz::unless_refused(description.compile_with(options)) else { continue };
        let x: Vec<f32> = (0..kernel.input_shape().iter().product()).map(|n: usize| (n * 37 % 101) as f32).collect();
        let mut y = vec![f32::NAN; kernel.output_shape().iter().product()];
        kernel.run(&x, &mut y).unwrap();
        let bits = |values: Vec<f32>| [values.iter().map(|value| value.to_bits().into()).collect()];
        poolc::fuzz::compare(kernel.pool(), Direction::Forward, &bits(x), &bits(y)).unwrap();
    }
});
