use super::*;
use crate::{Element, Prelu, Source};
use half::{bf16, f16};

/// The contract's arithmetic, one element at a time.
trait Plain: Element + Default + std::fmt::Debug {
    fn wide(self) -> f64;
    /// Rounds and saturates a product that is exact in the precision it was taken in.
    fn narrow(value: f64) -> Self;
    /// A value for a number in (−1, 1).
    fn sample(unit: f32) -> Self;

    fn times(self, slope: f32) -> Self {
        Self::narrow((self.wide() as f32 * slope).into())
    }
}

macro_rules! plain {
    ($type:ty, $narrow:expr, $scale:expr $(, $times:item)?) => {
        impl Plain for $type {
            fn wide(self) -> f64 {
                self.into()
            }

            fn narrow(value: f64) -> Self {
                $narrow(value)
            }

            fn sample(unit: f32) -> Self {
                Self::narrow(f64::from(unit) * $scale)
            }

            $($times)?
        }
    };
}

plain!(f32, |value| value as f32, 4.0);
plain!(f16, |value| f16::from_f32(value as f32), 4.0);
plain!(bf16, |value| bf16::from_f32(value as f32), 4.0);
plain!(i8, |value: f64| value.round_ties_even() as i8, 128.0);
plain!(u8, |value: f64| value.round_ties_even() as u8, 256.0);
plain!(
    i32,
    |value: f64| value.round_ties_even() as i32,
    2.2e9,
    fn times(self, slope: f32) -> Self {
        Self::narrow(self.wide() * f64::from(slope))
    }
);

fn widened<T: Plain>(values: &[T]) -> Vec<u64> {
    values.iter().map(|value| if value.wide().is_nan() { u64::MAX } else { value.wide().to_bits() }).collect()
}

fn slope_index(shape: &[usize], slope_shape: &[usize], mut element: usize) -> usize {
    let mut index = 0;
    let mut stride = 1;
    for (&side, &slope_side) in shape.iter().zip(slope_shape).rev() {
        (index, stride, element) =
            (index + element % side % slope_side * stride, stride * slope_side, element / side);
    }
    index
}

fn check<T: Plain>(shape: &[usize], slope_shape: &[usize], input: &[T], grads: &[T], slope: &[f32]) {
    let layer = Prelu::new(shape, slope_shape).unwrap();
    let owner = |at| slope_index(shape, slope_shape, at);
    let scaled = |values: &[T]| -> Vec<T> {
        (0..input.len())
            .map(|at| if input[at].wide() > 0.0 { values[at] } else { values[at].times(slope[owner(at)]) })
            .collect()
    };
    let (output, gradient) = (widened(&scaled(input)), widened(&scaled(grads)));
    let mut sums = vec![[0.0; 2]; slope.len()];
    for at in 0..input.len() {
        let term = if input[at].wide() > 0.0 { 0.0 } else { input[at].wide() * grads[at].wide() };
        let sum = &mut sums[owner(at)];
        *sum = [sum[0] + term, sum[1] + term.abs()];
    }
    for context in contexts() {
        let grad_slope = on_any_threads(&context, |context| {
            let mut result = vec![T::default(); input.len()];
            layer.output(context, input, slope, &mut result).unwrap();
            assert!(
                widened(&result) == output,
                "output of {shape:?} by {slope_shape:?} on {:?}",
                context.isa
            );
            let grad_slope = filled(slope.len(), |sums| {
                layer.gradient(context, grads, input, slope, Some(&mut result), Some(sums))
            });
            assert!(
                widened(&result) == gradient,
                "gradient of {shape:?} by {slope_shape:?} on {:?}",
                context.isa
            );
            grad_slope
        });
        for (&got, [sum, magnitude]) in grad_slope.iter().zip(&sums) {
            assert!(
                !(0.0..1e30).contains(magnitude) || (f64::from(got) - sum).abs() <= 1e-6 * magnitude,
                "{got} for {sum}"
            );
        }
        let (mut first, mut second) = (input.to_vec(), input.to_vec());
        layer.output(&context, Source::InPlace, slope, &mut first).unwrap();
        let in_place = filled(slope.len(), |sums| {
            layer.gradient(&context, grads, Source::InPlace, slope, Some(&mut second), Some(sums))
        });
        let alone =
            filled(slope.len(), |sums| layer.gradient(&context, grads, input, slope, None, Some(sums)));
        assert!(widened(&first) == output && widened(&second) == gradient);
        assert!(same_bits(&in_place, &grad_slope) && same_bits(&alone, &grad_slope));
    }
}

fn check_random<T: Plain>(shape: &[usize], pattern: usize) {
    let slope_shape: Vec<usize> = shape
        .iter()
        .enumerate()
        .map(|(axis, &side)| if pattern >> axis & 1 == 1 { side } else { 1 })
        .collect();
    let values = |seed| uniform(shape.iter().product(), seed).into_iter().map(T::sample).collect::<Vec<T>>();
    let slope: Vec<f32> = uniform(slope_shape.iter().product(), 3).iter().map(|slope| 2.0 * slope).collect();
    check(shape, &slope_shape, &values(1), &values(2), &slope);
}

#[test]
fn every_broadcast_up_to_rank_five_in_every_type() {
    let shapes: [&[usize]; 5] = [&[2500], &[37, 70], &[3, 50, 49], &[5, 3, 20, 19], &[3, 4, 5, 6, 7]];
    for (shape, pattern) in
        shapes.into_iter().flat_map(|shape| (0..1 << shape.len()).map(move |pattern| (shape, pattern)))
    {
        let checks = [
            check_random::<f32>,
            check_random::<f16>,
            check_random::<bf16>,
            check_random::<i32>,
            check_random::<i8>,
            check_random::<u8>,
        ];
        checks.iter().for_each(|check| check(shape, pattern));
    }
}

#[test]
fn every_type_is_split_over_threads() {
    for check in [
        check_random::<f32>,
        check_random::<f16>,
        check_random::<bf16>,
        check_random::<i32>,
        check_random::<i8>,
        check_random::<u8>,
    ] {
        for pattern in [0b000, 0b010] {
            proving_splits(|| check(&[3, 10, 1200], pattern));
        }
    }
}

#[test]
fn small_planes_are_split_over_threads() {
    for plane in [31, 32, 49, 511, 512] {
        proving_splits(|| check_random::<f32>(&[3, 12_000 / plane, plane], 0b010));
    }
}

#[test]
fn random_shapes_up_to_rank_eight() {
    let shapes = prop_oneof![
        prop::collection::vec(1..5usize, 1..=8),
        prop::collection::vec(1..60usize, 1..=3),
        prop::collection::vec(1..1200usize, 1..=2)
    ];
    for_random(40, (shapes, 0..256usize), |(shape, pattern)| check_random::<f32>(&shape, pattern));
}

#[test]
fn all_values_of_the_small_types() {
    fn sweep<T: Plain>(values: Vec<T>, negative: T) {
        for &slope in
            &[0.5, -2.0, 0.0, 0.3, 1e-3, 300.0, f32::INFINITY, f32::NAN][..if is_emulated() { 2 } else { 8 }]
        {
            check(&[values.len()], &[1], &values, &values, &[slope]);
            check(&[values.len()], &[1], &vec![negative; values.len()], &values, &[slope]);
        }
    }
    sweep((0..=u16::MAX).map(f16::from_bits).collect(), f16::NEG_ONE);
    sweep((0..=u16::MAX).map(bf16::from_bits).collect(), bf16::NEG_ONE);
    sweep((i8::MIN..=i8::MAX).collect(), -1);
    sweep((0..=u8::MAX).collect(), 0);
    sweep(vec![i32::MIN, i32::MIN + 1, -16_777_217, -3, -1, 0, 16_777_217, i32::MAX], -1);
    let mut values: [i8; 4] = [-1, -3, -5, -128];
    Prelu::new(&[4], &[4])
        .unwrap()
        .output(&Context::default(), Source::InPlace, &[0.5, 0.5, 0.5, -2.0], &mut values)
        .unwrap();
    assert_eq!(values, [0, -2, -2, 127]);
}

#[test]
fn gradients_agree_with_finite_differences() {
    const STEP: f32 = 1.0 / 64.0;
    let layer = Prelu::new(&[4, 3, 5], &[1, 3, 1]).unwrap();
    let context = Context::default();
    // No input lies within a step of the kink.
    let (input, slope, grads): (Vec<f32>, _, _) =
        (uniform(60, 1).iter().map(|x| x + 0.1f32.copysign(*x)).collect(), uniform(3, 2), uniform(60, 3));
    let loss = |values: &[f32]| {
        dot(&filled(60, |result| layer.output(&context, &values[..60], &values[60..], result)), &grads)
    };
    let gradient = filled(63, |result| {
        let (grad_input, grad_slope) = result.split_at_mut(60);
        layer.gradient(&context, &grads, &input, &slope, Some(grad_input), Some(grad_slope))
    });
    for at in 0..63 {
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut values = [&input[..], &slope].concat();
            values[at] += step;
            loss(&values)
        });
        assert!(((above - below) / f64::from(2.0 * STEP) - f64::from(gradient[at])).abs() < 1e-4);
    }
}

#[test]
#[ignore = "needs 800 MB"]
fn the_slope_gradient_of_a_hundred_million_elements() {
    // Terms of one sign, so that rounding errors cannot cancel.
    let (input, grads) = (vec![-0.1f32; 100_000_000], uniform_from(0.0, 100_000_000, 1));
    for (shape, slope_shape) in [([1, 100_000_000], [1, 1]), ([25_000_000, 4], [1, 4])] {
        let layer = Prelu::new(&shape, &slope_shape).unwrap();
        let slopes = slope_shape[1];
        let got = on_any_threads(&Context::default(), |context| {
            filled(slopes, |sums| {
                layer.gradient(context, &grads, &input, &[0.0; 4][..slopes], None, Some(sums))
            })
        });
        let sum = |first: usize| {
            grads[first..].iter().step_by(slopes).map(|&grad| f64::from(input[0]) * f64::from(grad)).sum()
        };
        assert!(error(&got, &(0..slopes).map(sum).collect::<Vec<f64>>()) <= 1e-6);
    }
}
