//! Every route by which a block moves between two tensors.

use super::*;
use crate::kernels::loops::{View, dense_strides, offset_of};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::simd::{Dst, Src};

#[test]
fn a_block_arrives_whole_and_nothing_else_is_written() {
    const UNTOUCHED: f32 = -1.0;
    let side = || prop_oneof![Just(2usize), 1usize..70];
    let order = || Just([0usize, 1, 2]).prop_shuffle();
    let blocks =
        ([side(), side(), prop_oneof![Just(2usize), 1usize..5]], [order(), order()], [1usize..3, 1usize..3]);
    for_random(300, blocks, |(sides, orders, gaps)| {
        let [from, to] = [0, 1].map(|i| dense_strides(sides, orders[i]).map(|stride| stride * gaps[i]));
        let len = |strides: [usize; 3]| offset_of(&sides.map(|side| side - 1), &strides) + 1;
        let source: Vec<f32> = (0..len(from)).map(|index| index as f32).collect();
        let mut wanted = vec![UNTOUCHED; len(to)];
        for index in 0..sides.iter().product() {
            let position = [index % sides[0], index / sides[0] % sides[1], index / sides[0] / sides[1]];
            wanted[offset_of(&position, &to)] = source[offset_of(&position, &from)];
        }
        let modes = [Mode::Overwrite, Mode::Gather, Mode::Add];
        for (context, mode) in contexts().flat_map(|context| modes.map(|mode| (context, mode))) {
            let mut target = vec![UNTOUCHED; len(to)];
            let views = (
                View { data: Src::new(&source), strides: from },
                View { data: Dst::new(&mut target), strides: to },
            );
            rearrange(context.isa, sides, &views.0, &views.1, mode);
            let before = if mode == Mode::Add { UNTOUCHED } else { 0.0 };
            assert!(
                target
                    .iter()
                    .zip(&wanted)
                    .all(|(&got, &want)| got == if want == UNTOUCHED { want } else { before + want })
            );
        }
    });
}
