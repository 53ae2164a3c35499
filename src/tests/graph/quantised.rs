//! Layers of bytes against plain integers, bit for bit, and those with codes against f64.

use super::*;
use crate::Function;
use crate::graph::operators::{Centred, CodedWeights, Filter, Quantisation};
use crate::layers::elementwise::Operation::{Add, Mul};
use ElementType::{I8, U8};

/// Whole numbers from the lowest of a type of bytes to its highest.
fn bytes(values: &mut [f64], element: ElementType) {
    let lowest = if element == U8 { 0.0 } else { -128.0 };
    values.iter_mut().for_each(|value| *value = ((*value + 1.0) * 128.0).floor().min(255.0) + lowest);
}

#[test]
fn products_of_each_pairing_of_signs_are_exact() {
    for types in [[U8, I8], [U8, U8], [I8, I8], [I8, U8]] {
        let build: Build = &|graph, x| {
            let mut centred = |side: usize| {
                Ok::<_, crate::graph::ModelError>(Centred {
                    bytes: ops::cast(graph, x[side], types[side])?,
                    zero: x[2 + side],
                })
            };
            let [a, b] = [centred(0)?, centred(1)?];
            ops::integer_matmul(graph, a, b)
        };
        let mut case = Case { limit: 0.0, ..Case::new(&[&[2, 11, 37], &[37, 75], &[], &[75]], build) };
        case.inputs
            .iter_mut()
            .zip(types.into_iter().cycle())
            .for_each(|(input, element)| bytes(&mut input.values, element));
        case.check(|x, at| {
            (0..37)
                .map(|k| {
                    (x[0].at(&[at[0], at[1], k]) - x[2].values[0]) * (x[1].at(&[k, at[2]]) - x[3].at(at))
                })
                .sum()
        });
    }
}

fn quantisation(graph: &mut Graph, element: ElementType, scale: f32, zero: i64) -> Result<Quantisation> {
    Ok(Quantisation {
        scale: ops::scalar(graph, scale)?,
        zero: ops::number(graph, element, Side::Fixed(zero))?,
    })
}

/// Of whole numbers that are given as floats.
fn dequantised(graph: &mut Graph, x: Value, element: ElementType, zero: i64) -> Result<Value> {
    let own = quantisation(graph, element, 0.5, zero)?;
    ops::cast(graph, x, element).and_then(|bytes| ops::dequantise(graph, bytes, own))
}

#[test]
fn a_convolution_between_conversions_takes_bytes_and_pads_with_the_zero_point() {
    // Groups, their channels and their filters, the weights' zero point, and the horizontal dilation and padding.
    let layers = [
        (1, 5, 19, 0, 2, 2),
        (2, 3, 17, -128, 2, 2),
        (107, 1, 1, 127, 2, 2),
        (16, 1, 1, 0, 2, 2),
        (1, 8, 70, 0, 1, 2),
        (2, 16, 17, 9, 2, 0),
        (1, 24, 3, -7, 1, 0),
        (1, 8, 33, 0, 20, 20),
    ];
    for (groups, inputs, filters, weight_zero, dilation, beside) in layers {
        let step = if filters == 1 { "depthwise" } else { "product" };
        let above = beside.min(1);
        let build: Build = &|graph, x| {
            let [image, kernel] =
                [dequantised(graph, x[0], U8, 200)?, dequantised(graph, x[1], I8, weight_zero)?];
            let padding = Side::of_sizes(&[above, beside]);
            let filter = Filter {
                groups,
                stride: vec![2, 1],
                dilation: vec![1, dilation],
                padding_before: padding.clone(),
                padding_after: padding,
                output_padding: None,
            };
            ops::convolve(graph, image, kernel, None, filter)
        };
        let shapes: [&[usize]; 2] = [&[2, groups * inputs, 7, 6], &[groups * filters, inputs, 3, 3]];
        let mut case = Case { limit: 0.0, ..Case::new(&shapes, build) };
        case.inputs.iter_mut().zip([U8, I8]).for_each(|(input, element)| bytes(&mut input.values, element));
        let (program, ..) = case.compile(&Context::default(), Arrangement::LastAndSteady, &Store::default());
        assert!(program.step_names().any(|name| name.starts_with(&format!("byte {step}"))));
        case.check(|x, at| {
            let product = |tap: Vec<usize>| {
                let row = (2 * at[2] + tap[1]).checked_sub(above).filter(|&row| row < 7)?;
                let column = (at[3] + dilation * tap[2]).checked_sub(beside).filter(|&column| column < 6)?;
                let input = x[0].at(&[at[0], at[1] / filters * inputs + tap[0], row, column]) - 200.0;
                Some(input * (x[1].at(&[at[1], tap[0], tap[1], tap[2]]) - weight_zero as f64) / 4.0)
            };
            indices(&[inputs, 3, 3]).filter_map(product).sum()
        });
    }
}

/// What a number of steps is quantised to.
fn byte_of(steps: f64, element: ElementType, zero: i64) -> f64 {
    let (lowest, highest) = ops::range_of_bytes(element).unwrap();
    (steps.round_ties_even() + zero as f64).clamp(lowest.into(), highest.into())
}

#[test]
fn a_transposed_convolution_between_conversions_takes_bytes() {
    const STEP: f64 = 256.0;
    const FILTERS: usize = 5;
    // The input, and the taps, the stride and the padding of each axis.
    let layers: [(&[usize], usize, usize, usize); 3] =
        [(&[2, 8, 9], 12, 4, 3), (&[1, 5, 3, 4], 4, 2, 1), (&[2, 8, 2, 3, 2], 2, 2, 0)];
    for (input, taps, stride, padding) in layers {
        let rank = input.len() - 2;
        let build: Build = &|graph, x| {
            let image = dequantised(graph, x[0], U8, 120)?;
            let weights = ops::cast(graph, x[1], I8)?;
            let scale = ops::with_trailing_axes(graph, x[2], rank)?;
            let zero = ops::number(graph, I8, Side::Fixed(3))?;
            let kernel = ops::dequantise(graph, weights, Quantisation { scale, zero })?;
            let filter = Filter {
                groups: 1,
                stride: vec![stride; rank],
                dilation: vec![1; rank],
                padding_before: vec![padding.into(); rank],
                padding_after: vec![Side::ZERO; rank],
                output_padding: Some(vec![Side::ZERO; rank]),
            };
            let floats = ops::convolve(graph, image, kernel, Some(x[3]), filter)?;
            let own = quantisation(graph, U8, STEP as f32, 100)?;
            ops::quantise(graph, floats, own)
        };
        let kernel = [&[input[1], FILTERS], &vec![taps; rank][..]].concat();
        let mut case = Case { limit: 0.0, ..Case::new(&[input, &kernel, &[FILTERS], &[FILTERS]], build) };
        case.inputs.iter_mut().zip([U8, I8, I8, I8]).for_each(|(input, own)| bytes(&mut input.values, own));
        case.inputs[2].values = vec![1.0, 0.5, 0.25, 2.0, 1.0];
        let steps = case.steps(Arrangement::LastAndSteady);
        assert!(steps.contains("byte") && !steps.contains("convolution"), "{steps}");
        case.check(|x, at| {
            let product = |source: Vec<usize>| {
                let mut tap = vec![source[0], at[1]];
                for axis in 1..=rank {
                    tap.push(
                        (at[axis + 1] + padding)
                            .checked_sub(source[axis] * stride)
                            .filter(|&own| own < taps)?,
                    );
                }
                Some((x[0].at(&[&at[..1], &source].concat()) - 120.0) / 2.0 * (x[1].at(&tap) - 3.0))
            };
            let sum: f64 = indices(&input[1..]).filter_map(product).sum();
            byte_of((sum * x[2].values[at[1]] + x[3].values[at[1]]) / STEP, U8, 100)
        });
    }
}

#[test]
fn an_operation_between_conversions_is_one_formula() {
    use crate::layers::elementwise::Operation::{Prelu, Sub};
    let cases: [(_, _, _, &[usize]); 4] = [
        (Add, [U8, I8, U8], 1.0, &[3, 7, 11]),
        (Sub, [I8, U8, I8], 0.5, &[7, 1]),
        (Mul, [U8, U8, I8], 16.0, &[11]),
        (Prelu, [I8, I8, U8], 4.0, &[7, 1]),
    ];
    for (operation, types, step, second) in cases {
        let reference = |a: f64, b: f64| match operation {
            Add => a + b,
            Sub => a - b,
            Prelu if a >= 0.0 => a,
            _ => a * b,
        };
        let build: Build = &|graph, x| {
            let operands = [dequantised(graph, x[0], types[0], 100)?, dequantised(graph, x[1], types[1], 9)?];
            let floats = ops::apply(graph, operation, &operands)?;
            let own = quantisation(graph, types[2], step as f32, 20)?;
            ops::quantise(graph, floats, own)
        };
        let mut case = Case { limit: 0.0, ..Case::new(&[&[3, 7, 11], second], build) };
        case.inputs.iter_mut().zip(types).for_each(|(input, own)| bytes(&mut input.values, own));
        let (program, ..) = case.compile(&Context::default(), Arrangement::LastAndSteady, &Store::default());
        assert!(program.step_names().any(|name| name.contains(&format!("{operation:?} of bytes"))));
        case.check(|x, at| {
            byte_of(reference((x[0].at(at) - 100.0) / 2.0, (x[1].at(at) - 9.0) / 2.0) / step, types[2], 20)
        });
    }
}

/// The range is 255 times a power of two, so nothing but the quantising rounds.
#[test]
fn a_dynamic_quantisation_finds_its_range_at_either_end_and_survives_a_transposition() {
    let build: Build = &|graph, x| {
        let (bytes, own) = ops::quantise_dynamically(graph, x[0])?;
        let transposed = ops::transpose(graph, bytes)?;
        let list = ops::flatten(graph, transposed)?;
        ops::dequantise(graph, list, own)
    };
    for [rows, columns] in [[1, 2], [5, 7], [19, 37], [if is_emulated() { 16 } else { 700 }, 131]] {
        let mut case = Case { limit: 0.0, ..Case::new(&[&[rows, columns]], build) };
        let values = &mut case.inputs[0].values;
        values.iter_mut().for_each(|value| *value = (*value * 400.0).round() / 4.0);
        values[0] = -110.0;
        values[rows * columns - 1] = 400.0;
        case.check(|x, at| 2.0 * (x[0].at(&[at[0] % rows, at[0] / rows]) / 2.0).round_ties_even());
    }
}

/// All its numbers are exact in floats, and one result in 512 lies on a half.
#[test]
fn the_epilogue_of_a_product_of_bytes_rounds_to_even_and_saturates() {
    const STEP: f64 = 128.0;
    for (element, zero, columns) in [(U8, 100, 300), (I8, -20, 45)] {
        let build: Build = &|graph, x| {
            let [a, b] = [dequantised(graph, x[0], U8, 130)?, dequantised(graph, x[1], I8, 0)?];
            let product = ops::matmul(graph, a, b)?;
            let shifted = ops::apply(graph, Add, &[product, x[2]])?;
            let sum = ops::apply(graph, Add, &[shifted, x[3]])?;
            let held = ops::function(graph, Function::Clamp(-9e3, 1e6), sum)?;
            let own = quantisation(graph, element, STEP as f32, zero)?;
            ops::quantise(graph, held, own)
        };
        let mut case =
            Case { limit: 0.0, ..Case::new(&[&[29, 40], &[40, columns], &[columns], &[29, columns]], build) };
        case.inputs.iter_mut().zip([U8, I8, I8, I8]).for_each(|(input, own)| bytes(&mut input.values, own));
        let (program, ..) = case.compile(&Context::default(), Arrangement::LastAndSteady, &Store::default());
        assert!(program.step_names().any(|name| name.contains(&format!("depth=40 to={element}"))));
        case.check(|x, at| {
            let sum: f64 = (0..40).map(|k| (x[0].at(&[at[0], k]) - 130.0) * x[1].at(&[k, at[1]]) / 4.0).sum();
            let held = (sum + x[2].at(at) + x[3].at(at)).max(-9e3);
            byte_of(held / STEP, element, zero)
        });
    }
}

#[test]
fn a_dynamic_scale_and_a_costly_function_follow_a_product_of_bytes_in_its_step() {
    let build: Build = &|graph, x| {
        let zero = ops::number(graph, U8, Side::ZERO)?;
        let [a, b] =
            [ops::cast(graph, x[0], U8)?, ops::cast(graph, x[1], U8)?].map(|bytes| Centred { bytes, zero });
        let sums = ops::integer_matmul(graph, a, b)?;
        let floats = ops::cast(graph, sums, ElementType::F32)?;
        let scaled = ops::apply(graph, Mul, &[floats, x[2]])?;
        ops::function(graph, Function::Silu, scaled)
    };
    let mut case = Case::new(&[&[14, 9], &[9, 21], &[21]], build);
    case.inputs[..2].iter_mut().for_each(|input| bytes(&mut input.values, U8));
    case.inputs[2].values.iter_mut().for_each(|scale| *scale /= 32768.0);
    assert_eq!(case.steps(Arrangement::LastAndSteady), "elementwise byte");
    case.check(|x, at| {
        let scaled = (0..9).map(|k| x[0].at(&[at[0], k]) * x[1].at(&[k, at[1]])).sum::<f64>() * x[2].at(at);
        scaled / (1.0 + (-scaled).exp())
    });
}

#[test]
fn codes_in_blocks_are_right_for_few_rows_and_for_many() {
    const COLUMNS: usize = 53;
    let cases = [
        (4, 32, 160, 1, false),
        (4, 16, 41, 3, true),
        (8, 16, 70, 2, false),
        (4, 128, 200, 7, true),
        (8, 32, 96, 14, false),
    ];
    for ((bits, block, depth, rows, has_zeros), may_round) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let blocks = usize::div_ceil(depth, block);
        let build: Build = &|graph, x| {
            let weights = CodedWeights {
                bits,
                may_round,
                codes: ops::cast(graph, x[1], U8)?,
                scales: x[2],
                zeros: has_zeros.then_some(x[3]),
            };
            ops::coded_matmul(graph, x[0], weights)
        };
        let mut case = Case::new(
            &[&[rows, depth], &[COLUMNS, blocks, block * bits / 8], &[COLUMNS, blocks], &[COLUMNS, blocks]],
            build,
        );
        bytes(&mut case.inputs[1].values, U8);
        // With these inputs rounding loses nothing: they are whole, and the largest of each word is 127.
        if may_round {
            let whole = |(at, value): (usize, &mut f64)| {
                *value = if (at % depth).is_multiple_of(8) { 127.0 } else { (*value * 127.0).trunc() }
            };
            case.inputs[0].values.iter_mut().enumerate().for_each(whole);
        }
        case.check(|x, at| {
            let term = |k: usize| {
                let bit = k % block * bits;
                let code = (x[1].at(&[at[1], k / block, bit / 8]) as usize >> (bit % 8)) % (1 << bits);
                let zero = if has_zeros { x[3].at(&[at[1], k / block]) } else { f64::from(1 << (bits - 1)) };
                x[0].at(&[at[0], k]) * (code as f64 - zero) * x[2].at(&[at[1], k / block])
            };
            (0..depth).map(term).sum()
        });
    }
}

/// Winograd's tiles serve these where the CPU has no instruction for bytes, and so on every portable set.
#[test]
fn tiles_of_bytes_are_exact_for_odd_sides_volumes_and_extremes() {
    let layers: [(&[usize], usize, usize, Option<f64>); 4] = [
        (&[2, 32, 9, 15], 70, 1, None),
        (&[1, 16, 11, 5], 17, 2, None),
        (&[1, 32, 4, 6, 7], 9, 0, None),
        (&[1, if is_emulated() { 32 } else { 1824 }, 7, 8], 16, 0, Some(-128.0)),
    ];
    for (input, filters, padding, extreme) in layers {
        let rank = input.len() - 2;
        let zero = if extreme.is_some() { 0 } else { 201 };
        let build: Build = &|graph, x| {
            let image = Centred {
                bytes: ops::cast(graph, x[0], U8)?,
                zero: ops::number(graph, U8, Side::Fixed(zero))?,
            };
            let kernel =
                Centred { bytes: ops::cast(graph, x[1], I8)?, zero: ops::number(graph, I8, Side::ZERO)? };
            let filter = Filter {
                groups: 1,
                stride: vec![1; rank],
                dilation: vec![1; rank],
                padding_before: vec![padding.into(); rank],
                padding_after: vec![padding.into(); rank],
                output_padding: None,
            };
            ops::integer_convolve(graph, image, kernel, &filter)
        };
        let taps = [&input[1..2], &vec![3; rank]].concat();
        let mut case = Case { limit: 0.0, ..Case::new(&[input, &[&[filters], &taps[..]].concat()], build) };
        case.inputs.iter_mut().zip([U8, I8]).for_each(|(input, element)| bytes(&mut input.values, element));
        if let Some(weight) = extreme {
            case.inputs[0].values.fill(255.0);
            case.inputs[1].values.fill(weight);
        }
        let mut portable = Context::default();
        portable.isa = crate::simd::Isa::PORTABLE[0];
        let (program, ..) = case.compile(&portable, Arrangement::LastAndSteady, &Store::default());
        assert!(program.step_names().any(|name| name.contains("tiles=true")));
        case.check(|x, at| {
            let product = |tap: Vec<usize>| {
                let mut place = vec![at[0], tap[0]];
                for axis in 2..input.len() {
                    place.push(
                        (at[axis] + tap[axis - 1]).checked_sub(padding).filter(|&own| own < input[axis])?,
                    );
                }
                Some((x[0].at(&place) - zero as f64) * x[1].at(&[&[at[1]], &tap[..]].concat()))
            };
            f64::from(indices(&taps).filter_map(product).sum::<f64>() as f32)
        });
    }
}
