//! Each operator that is not elementwise.

use super::*;
use crate::graph::ModelErrorKind;
use crate::graph::operators::{
    Attention, Coordinates, Interpolation, Kernel, Margins, PadMode, PoolKind, Pooling, Resize, Rounding,
    Scale, Selection,
};
use crate::layers::attention::ZeroRows;
use crate::layers::matmul::Word;
use crate::layers::pooling::{Pool, PoolWindow};
use crate::layers::reduce::Extreme;

const IMAGES: &[usize] = &[2, 36, 7, 11];

#[test]
fn products_broadcast_their_batches() {
    for shapes in
        [[&[2, 3, 13, 40][..], &[40, 21]], [&[2, 1, 13, 40], &[3, 40, 21]], [&[1, 1, 1, 40], &[40, 1]]]
    {
        Case::new(&shapes, &|graph, x| ops::matmul(graph, x[0], x[1])).check(|x, at| {
            (0..40).map(|k| x[0].at(&[at[0], at[1], at[2], k]) * x[1].at(&[at[0], at[1], k, at[3]])).sum()
        });
    }
}

#[test]
fn attention_is_right_with_a_mask_and_causal() {
    // The second has several blocks of queries and of keys.
    let sizes = [[2, 9, 14, 5], [2, 3, 37, 64], [1, 100, if is_emulated() { 70 } else { 530 }, 64]];
    for ([heads, queries, keys, width], (is_causal, precision, limit)) in
        sizes.into_iter().flat_map(|sizes| {
            [(false, Precision::Full, 3e-6), (true, Precision::Full, 3e-6), (false, Precision::Reduced, 2e-3)]
                .map(|mode| (sizes, mode))
        })
    {
        let options = Attention { scale: Real(1.5), is_causal, zero_rows: ZeroRows::Never };
        let build: Build =
            &|graph, x| ops::attention(graph, [x[0], x[1], x[2]], (!is_causal).then_some(x[3]), options);
        let shapes: [&[usize]; 4] = [
            &[2, heads, queries, width],
            &[2, heads, keys, width],
            &[2, 1, keys, width + 3],
            &[2, 1, 1, keys],
        ];
        let case = Case { precision, limit, ..Case::new(&shapes, build) };
        let mask = |x: &[Exact], at: &[usize], key: usize| match is_causal {
            true if key > at[2] => f64::NEG_INFINITY,
            true => 0.0,
            false => x[3].at(&[at[0], 0, 0, key]),
        };
        for context in contexts().filter(|context| {
            precision == Precision::Reduced && queries > 9 && Word::Pair.format().gain(context.isa) > 1.0
        }) {
            let (program, ..) = case.compile(&context, Arrangement::Dense, &Store::default());
            assert!(program.step_names().any(|name| name.contains("Pair")), "{:?}", context.isa);
        }
        case.check(attention(1.5, mask));
    }
}

#[test]
fn attention_in_pairs_is_not_disturbed_by_what_its_mask_hides() {
    const KEYS: usize = 192;
    const WIDTH: usize = 64;
    const HIDDEN: usize = 7;
    let options = Attention { scale: Real(0.125), is_causal: false, zero_rows: ZeroRows::Never };
    let build: Build = &|graph, x| ops::attention(graph, [x[0], x[1], x[2]], Some(x[3]), options);
    let shape: &[usize] = &[1, 1, KEYS, WIDTH];
    for (size, columns) in [(1.0, 1), (1e8, WIDTH), (1e8, 1), (1e36, WIDTH)] {
        let mut case = Case {
            precision: Precision::Reduced,
            limit: 2e-4,
            ..Case::new(&[shape, shape, shape, &[KEYS]], build)
        };
        case.inputs[3].values[HIDDEN] = f64::NEG_INFINITY;
        case.inputs[1..3].iter_mut().for_each(|input| input.values[HIDDEN * WIDTH..][..columns].fill(size));
        for context in contexts() {
            let (program, ..) = case.compile(&context, Arrangement::Dense, &Store::default());
            let is_paired = program.step_names().any(|name| name.contains("words=[Pair, Pair]"));
            assert_eq!(is_paired, Word::Pair.format().gain(context.isa) > 1.0, "{:?}", context.isa);
        }
        case.check(attention(0.125, |x, _, key| x[3].values[key]));
    }
}

#[test]
fn a_row_without_keys_is_zero_only_where_asked() {
    for (zero_rows, wanted) in
        [(ZeroRows::Masked, 0.0), (ZeroRows::Undefined, 0.0), (ZeroRows::Never, f64::NAN)]
    {
        let build: Build = &|graph, x| {
            let mask = ops::floats(graph, &[3], &[f32::NEG_INFINITY; 3])?;
            ops::attention(
                graph,
                [x[0]; 3],
                Some(mask),
                Attention { scale: Real(1.0), is_causal: false, zero_rows },
            )
        };
        Case::new(&[&[1, 1, 3, 4]], build).check(|_, _| wanted);
    }
}

#[test]
fn attention_takes_memory_in_proportion_to_its_length() {
    let floats = |len: usize| {
        let options = Attention { scale: Real(1.0), is_causal: false, zero_rows: ZeroRows::Never };
        let build: Build = &|graph, x| ops::attention(graph, [x[0]; 3], None, options);
        let case = Case::new(&[&[4, len, 64]], build);
        case.compile(&Context::default(), Arrangement::Dense, &Store::default()).0.arena_len
    };
    assert!(floats(10_000) <= 10 * floats(1000));
}

#[test]
fn norms_are_right_far_from_zero() {
    let check = |shapes: &[&[usize]], build: Build, exact: &dyn Fn(&[Exact], &[usize]) -> f64| {
        let mut case = Case { limit: 3e-5, ..Case::new(shapes, build) };
        case.inputs[0].values.iter_mut().for_each(|value| *value = f64::from(*value as f32 + 30.0));
        case.check(exact);
    };
    check(
        &[IMAGES, &[7, 11], &[11]],
        &|graph, x| layer_norm(graph, x[0], 2, Affine { scale: Some(x[1]), shift: Some(x[2]) }, 1e-3),
        &|x, at| normalised(x[0].at(at), &x[0].along(at, &[2, 3]), 1e-3) * x[1].at(at) + x[2].at(at),
    );
    for (groups, members) in [(4, 9), (36, 1)] {
        check(
            &[&[2, 36, 3, 5], &[36], &[36]],
            &|graph, x| {
                ops::group_norm(
                    graph,
                    x[0],
                    Side::Fixed(groups as i64),
                    Affine { scale: Some(x[1]), shift: Some(x[2]) },
                    1e-3,
                )
            },
            &|x, at| {
                let first = at[1] / members * members;
                let all: Vec<f64> = (first..first + members)
                    .flat_map(|channel| x[0].along(&[at[0], channel, 0, 0], &[2, 3]))
                    .collect();
                normalised(x[0].at(at), &all, 1e-3) * x[1].at(&at[1..2]) + x[2].at(&at[1..2])
            },
        );
    }
    check(
        &[IMAGES, &[36], &[36], &[36]],
        &|graph, x| ops::batch_norm(graph, x[0], Affine { scale: Some(x[1]), shift: None }, x[2], x[3], 2.0),
        &|x, at| {
            let [scale, centre, variance] = [1, 2, 3].map(|index| x[index].at(&at[1..2]));
            (x[0].at(at) - centre) / (variance + 2.0).sqrt() * scale
        },
    );
}

#[test]
fn a_norm_of_equal_values_is_zero() {
    let norms: [Build; 2] =
        [&|graph, x| layer_norm(graph, x[0], 2, Affine::default(), 1e-12), &|graph, x| {
            ops::group_norm(graph, x[0], Side::Fixed(2), Affine::default(), 1e-12)
        }];
    for (build, value) in norms.into_iter().flat_map(|build| [3.3f32, -1e4 / 3.0].map(|value| (build, value)))
    {
        let mut case = Case { limit: 0.0, ..Case::new(&[&[2, 6, 768]], build) };
        case.inputs[0].values.fill(value.into());
        case.check(|_, _| 0.0);
    }
}

#[test]
fn a_variance_does_not_overflow_on_its_way() {
    for axis in 0..2 {
        let build: Build = &|graph, x| {
            ops::reduce(graph, Reduction::Mean, x[0], &[axis])
                .and_then(|mean| ops::variance(graph, x[0], mean, &[axis]))
        };
        let mut case = Case::new(&[&[70, 60]], build);
        case.inputs[0].values.iter_mut().for_each(|value| *value *= 2f64.powi(63));
        case.check(|x, at| {
            let line = x[0].along(at, &[axis]);
            mean(&line.iter().map(|value| (value - mean(&line)).powi(2)).collect::<Vec<_>>())
        });
    }
}

#[test]
fn softmax_and_reductions_are_right_along_any_axes() {
    for axis in 0..IMAGES.len() {
        let share = |x: &[Exact], at: &[usize]| softmax(&x[0].along(at, &[axis]))[at[axis]];
        Case::new(&[IMAGES], &|graph, x| ops::softmax(graph, x[0], axis)).check(share);
        Case::new(&[IMAGES], &|graph, x| ops::log_softmax(graph, x[0], axis))
            .check(|x, at| share(x, at).ln());
        Case::new(&[IMAGES], &|graph, x| {
            ops::locate(graph, Extreme { is_smallest: false, is_last: false }, x[0], axis)
        })
        .check(|x, at| {
            x[0].along(at, &[axis]).iter().zip(0..).max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1.into()
        });
    }
    for axes in [&[1][..], &[2, 3], &[0, 2], &[0, 1, 2, 3], &[]] {
        Case::new(&[IMAGES], &|graph, x| ops::reduce(graph, Reduction::Mean, x[0], axes))
            .check(|x, at| mean(&x[0].along(at, axes)));
        Case::new(&[IMAGES], &|graph, x| ops::reduce(graph, Reduction::Max, x[0], axes))
            .check(|x, at| x[0].along(at, axes).into_iter().fold(f64::MIN, f64::max));
    }
}

fn margins([before, after]: [i64; 2]) -> Margins {
    Margins { before: Side::Fixed(before), after: Side::Fixed(after) }
}

/// The inputs under a window, in order, with their places in their plane.
fn under(x: &Exact, at: &[usize], window: &PoolWindow) -> Vec<(f64, i64)> {
    let input = |taps: Vec<usize>| {
        let (mut index, mut place) = (at.to_vec(), 0);
        for (axis, tap) in (2..).zip(taps) {
            index[axis] = (at[axis] * window.stride + tap * window.dilation)
                .checked_sub(window.padding[0])
                .filter(|&own| own < x.shape[axis])?;
            place = place * x.shape[axis] + index[axis];
        }
        Some((x.at(&index), place as i64))
    };
    indices(&vec![window.taps; at.len() - 2]).filter_map(input).collect()
}

#[test]
fn pooling_is_right_at_any_rank_and_with_indices() {
    let shapes: [&[usize]; 3] = [&[2, 3, 41], &[1, 37, 9, 20], &[1, 5, 5, 6, 7]];
    for (shape, [taps, stride, dilation]) in
        shapes.into_iter().flat_map(|shape| [[3, 2, 1], [2, 1, 2], [3, 3, 1]].map(|window| (shape, window)))
    {
        let window = PoolWindow {
            taps,
            stride,
            dilation,
            padding: [1; 2],
            rounds_up: stride == 2,
            counts_padding: false,
        };
        let windows = vec![window; shape.len() - 2];
        let pooling =
            |kind| Pooling { kind, windows: windows.clone(), padding: vec![margins([1, 1]); windows.len()] };
        let best = |x: &Exact, at: &[usize]| {
            under(x, at, &window).into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
        };
        Case::new(&[shape], &|graph, x| ops::pool(graph, x[0], pooling(PoolKind::Average)))
            .check(|x, at| mean(&under(&x[0], at, &window).iter().map(|input| input.0).collect::<Vec<_>>()));
        let build: Build = &|graph, x| ops::pool(graph, x[0], pooling(PoolKind::Max));
        let case = Case::new(&[shape], build);
        case.check(|x, at| best(&x[0], at).0);
        let pool = Pool::max(&windows, &shape[2..]).unwrap();
        let wanted: Vec<_> = indices(&[&shape[..2], &pool.output_size()].concat())
            .map(|at| best(&case.inputs[0], &at))
            .collect();
        for context in contexts() {
            let (mut values, mut places) = (vec![0.0; wanted.len()], vec![0; wanted.len()]);
            pool.maxima(&context, &uniform(shape.iter().product(), 1), &mut values, &mut places).unwrap();
            assert!(
                values.into_iter().map(f64::from).zip(places).eq(wanted.iter().copied()),
                "{:?}: {window:?}",
                context.isa
            );
        }
    }
}

#[test]
fn views_and_concatenations_move_each_element() {
    let shuffle: Build = &|graph, x| {
        let joined = ops::concat(graph, x, 1)?;
        let grouped = ops::reshape(graph, joined, &Side::of_sizes(&[2, 2, 20, 7, 11]))?;
        let moved = ops::permute(graph, grouped, &[0, 2, 1, 3, 4])?;
        let shuffled = ops::reshape(graph, moved, &Side::of_sizes(&[2, 40, 7, 11]))?;
        ops::strided_slice(graph, shuffled, 3, Side::ONE, Side::Fixed(4), 3)
    };
    Case::new(&[IMAGES, &[2, 4, 7, 11]], shuffle).check(|x, at| {
        let channel = at[1] % 2 * 20 + at[1] / 2;
        x[channel / 36].at(&[at[0], channel % 36, at[2], 1 + 3 * at[3]])
    });
    Case::new(&[&[150, 131]], &|graph, x| ops::transpose(graph, x[0]))
        .check(|x, at| x[0].at(&[at[1], at[0]]));
}

#[test]
fn pads_and_resizing_pick_the_right_inputs() {
    type Source = fn(i64, i64) -> i64;
    let modes: [(PadMode, Source); 3] = [
        (PadMode::Reflect, |at, side| if at >= side { 2 * side - 2 - at } else { at.abs() }),
        (PadMode::Replicate, |at, side| at.clamp(0, side - 1)),
        (PadMode::Wrap, i64::rem_euclid),
    ];
    let amounts = [[0, 0], [0, 0], [2, 1], [1, 3]];
    for (mode, source) in modes {
        Case::new(&[IMAGES], &|graph, x| ops::pad(graph, x[0], &amounts.map(margins), mode)).check(
            |x, at| {
                x[0].at(&[0, 1, 2, 3]
                    .map(|axis| source(at[axis] as i64 - amounts[axis][0], IMAGES[axis] as i64) as usize))
            },
        );
    }
    Case::new(&[&[5, 6], &[1]], &|graph, x| {
        ops::pad(graph, x[0], &[[1, 0], [-2, 1]].map(margins), PadMode::Constant(x[1]))
    })
    .check(|x, at| if at[0] == 0 || at[1] == 4 { x[1].values[0] } else { x[0].at(&[at[0] - 1, at[1] + 2]) });
    let resize = |graph: &mut Graph, x: Value, shape: [usize; 4], interpolation| {
        let scales = shape
            .iter()
            .zip(IMAGES)
            .map(|(&new, &old)| Scale::Ratio { outputs: new.into(), inputs: old.into() });
        let resize = Resize { scales: scales.collect(), coordinates: Coordinates::Asymmetric, interpolation };
        ops::resize(graph, x, Side::of_sizes(&shape), resize)
    };
    for shape in [[2, 36, 14, 33], [2, 36, 5, 22]] {
        let source = |axis: usize, at: usize| at * IMAGES[axis] / shape[axis];
        Case::new(&[IMAGES], &|graph, x| resize(graph, x[0], shape, Interpolation::Nearest(Rounding::Down)))
            .check(|x, at| x[0].at(&[0, 1, 2, 3].map(|axis| source(axis, at[axis]))));
    }
    let linear = Interpolation::Weighted(Kernel { cubic: None, excludes_outside: false, antialiases: false });
    Case::new(&[IMAGES], &|graph, x| resize(graph, x[0], [2, 36, 7, 44], linear)).check(|x, at| {
        let [left, right] = [0, 1].map(|tap| x[0].at(&[at[0], at[1], at[2], (at[3] / 4 + tap).min(10)]));
        left + (right - left) * (at[3] % 4) as f64 / 4.0
    });
}

#[test]
fn gathers_follow_their_indices_and_refuse_others() {
    let as_indices = |graph: &mut Graph, x: Value| {
        ops::apply_to_scalar(graph, crate::layers::elementwise::Operation::Mul, x, 7.0)
            .and_then(|x| ops::cast(graph, x, ElementType::I64))
    };
    let place = |value: f64| ((value * 7.0) as i64).rem_euclid(7) as usize;
    Case::new(&[IMAGES, &[5]], &|graph, x| {
        as_indices(graph, x[1]).and_then(|indices| ops::gather(graph, x[0], 2, indices, Negative::CountsBack))
    })
    .check(|x, at| x[0].at(&[at[0], at[1], place(x[1].values[at[2]]), at[3]]));
    Case::new(&[&[4, 7], &[3, 9]], &|graph, x| {
        as_indices(graph, x[1]).and_then(|indices| {
            Selection::by_elements(graph, x[0], 1, indices, Negative::CountsBack)?.pick(graph, x[0])
        })
    })
    .check(|x, at| x[0].at(&[at[0], place(x[1].at(at))]));
    let build: Build = &|graph, x| {
        as_indices(graph, x[1]).and_then(|indices| ops::gather(graph, x[0], 0, indices, Negative::IsRefused))
    };
    let (program, memory, _) =
        Case::new(&[&[7], &[9]], build).compile(&Context::default(), Arrangement::Dense, &Store::default());
    let refusal = program.run(&Context::default(), &as_inputs(&memory), &mut [(&mut [0.0; 9][..]).into()]);
    assert_eq!(refusal.unwrap_err().kind(), ModelErrorKind::Argument);
}

#[test]
fn weights_in_halves_serve_one_row_and_many() {
    for ([rows, depth, columns], is_transposed) in [[1, 530, 150], [1, 19, 5], [19, 530, 75]]
        .into_iter()
        .flat_map(|sides| [(sides, false), (sides, true)])
    {
        let shape = if is_transposed { [columns, depth] } else { [depth, columns] };
        let weights: Vec<half::f16> =
            uniform(depth * columns, 2).into_iter().map(half::f16::from_f32).collect();
        let build: Build = &|graph, x| {
            let constant = ops::Constant::known_by_contents(crate::runtime::Bytes::copy_of(
                bytemuck::cast_slice(&weights),
            )?);
            let halves = ops::constant(graph, constant, ElementType::F16, &shape)?;
            let floats = ops::cast(graph, halves, ElementType::F32)?;
            let b = if is_transposed { ops::transpose(graph, floats)? } else { floats };
            ops::matmul(graph, x[0], b)
        };
        let case = Case::new(&[&[rows, depth]], build);
        let (program, ..) = case.compile(&Context::default(), Arrangement::LastAndSteady, &Store::default());
        assert!(program.step_names().any(|name| name.contains("PackedHalves")));
        case.check(|x, at| {
            let weight =
                |k: usize| weights[if is_transposed { at[1] * depth + k } else { k * columns + at[1] }];
            (0..depth).map(|k| x[0].at(&[at[0], k]) * weight(k).to_f64()).sum()
        });
    }
}

#[test]
fn rows_narrower_than_a_vector_get_their_epilogue() {
    let build: Build = &|graph, x| {
        let product = ops::matmul(graph, x[0], x[1])?;
        let scaled = ops::apply(graph, crate::layers::elementwise::Operation::Mul, &[product, x[2]])?;
        let shifted = ops::apply(graph, crate::layers::elementwise::Operation::Add, &[scaled, x[3]])?;
        ops::function(graph, crate::Function::Relu(0.0), shifted)
    };
    Case::new(&[&[901, 5], &[5, 3], &[3], &[3]], build).check(|x, at| {
        let sum: f64 = (0..5).map(|k| x[0].at(&[at[0], k]) * x[1].at(&[k, at[1]])).sum();
        (sum * x[2].at(at) + x[3].at(at)).max(0.0)
    });
}
