//! Each instruction set's data movement against plain indexing, and the checks that keep spans in bounds.

use super::*;

#[inline(always)]
fn check_movement<S: Simd>(simd: S) {
    let lanes = S::LANES;
    let numbers: Vec<f32> = (0..PANEL * PANEL).map(|i| i as f32).collect();
    let all = Src::new(&numbers);
    let mut rows = simd.square(simd.zero());
    for row in 0..lanes {
        rows[row] = all.load(simd, row * lanes);
    }
    let (evens, odds) = (simd.evens(rows[0], rows[1]), simd.odds(rows[0], rows[1]));
    assert_eq!(simd.sum(rows[0]), (lanes * (lanes - 1) / 2) as f32);
    let columns = simd.transpose(rows);
    for lane in 0..lanes {
        assert_eq!(simd.to_array(evens)[lane], (2 * lane) as f32);
        assert_eq!(simd.to_array(odds)[lane], (2 * lane + 1) as f32);
        for column in 0..lanes {
            assert_eq!(simd.to_array(columns[column])[lane], (lane * lanes + column) as f32);
        }
    }
    for len in 0..40 {
        for index in -20..45 {
            let loaded = simd.to_array(all.part(50, len).load_or(simd, index, simd.splat(-1.0)));
            for lane in 0..lanes {
                let at = index + lane as isize;
                assert_eq!(
                    loaded[lane],
                    if (0..len as isize).contains(&at) { (50 + at) as f32 } else { -1.0 }
                );
            }
        }
        let mut stored = [-1.0; 40];
        Dst::new(&mut stored[..len]).store_clipped(simd, 0, all.load(simd, 0));
        for (index, &value) in stored.iter().enumerate() {
            assert_eq!(value, if index < len.min(lanes) { index as f32 } else { -1.0 });
        }
    }
}

#[test]
fn lanes_go_where_plain_indexing_puts_them() {
    for isa in Isa::testable() {
        dispatch!(isa, simd => check_movement(simd));
    }
}

#[inline(always)]
fn check_arithmetic<S: Simd>(simd: S) {
    let special = [0.0, -0.0, 1.5, -2.0, 3.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN];
    let same = |got: f32, exact: f32| got == exact || (got.is_nan() && exact.is_nan());
    for shift in 0..special.len() * special.len() {
        let [x, y] = [shift, shift / special.len()]
            .map(|shift| std::array::from_fn(|lane| special[(lane + shift) % special.len()]));
        let a = simd.vector_of(&x);
        let b = simd.vector_of(&y);
        let yes = simd.splat(1.0);
        let no = simd.zero();
        let masks = [simd.greater(a, b), simd.equal(a, b), simd.sign_bit(a)];
        let sums = [
            simd.add(a, b),
            simd.sub(a, b),
            simd.mul(a, b),
            simd.div(a, b),
            simd.mul_add(a, b, yes),
            simd.max_or_nan(a, b),
        ];
        for lane in 0..S::LANES {
            let (x, y) = (x[lane], y[lane]);
            let largest = if x.is_nan() || y.is_nan() { f32::NAN } else { x.max(y) };
            for (got, exact) in sums.into_iter().zip([x + y, x - y, x * y, x / y, x * y + 1.0, largest]) {
                assert!(same(simd.to_array(got)[lane], exact), "{x} and {y}");
            }
            assert!(x.is_nan() || same(simd.to_array(simd.max(a, b))[lane], largest));
            let smallest = if largest.is_nan() { f32::NAN } else { x.min(y) };
            assert!(x.is_nan() || same(simd.to_array(simd.min(a, b))[lane], smallest));
            for (mask, exact) in masks.into_iter().zip([x > y, x == y, x.is_sign_negative()]) {
                assert_eq!(simd.to_array(simd.select(mask, yes, no))[lane], f32::from(exact), "{x} and {y}");
            }
        }
    }
    let exponents = simd.vector_of(&std::array::from_fn(|lane| f32::from_bits(127 + lane as u32)));
    let halves: [u16; PANEL] = std::array::from_fn(|lane| (15 + lane as u16) << 10);
    let mut streamed = [0.0; 2 * PANEL];
    let line = Dst::new(&mut streamed);
    let line = line.part(line.misalignment(), PANEL);
    line.stream(
        simd,
        #[inline(always)]
        |_| simd.shift_into_exponent(exponents),
    );
    for lane in 0..S::LANES {
        assert_eq!(
            [line.get(lane), simd.to_array(Src::new(&halves).load_halves(simd, 0))[lane]],
            [(1 << lane) as f32; 2]
        );
    }
}

#[test]
fn each_lane_computes_what_a_scalar_would() {
    for isa in Isa::testable() {
        dispatch!(isa, simd => check_arithmetic(simd));
    }
}

#[test]
#[cfg(panic = "unwind")]
fn grids_cannot_leave_their_span() {
    let numbers = [0.0f32; 12];
    let span = Src::new(&numbers);
    let fits =
        |origin, count, stride| std::panic::catch_unwind(|| span.grid(origin, [(count, stride)], 4)).is_ok();
    assert!(fits(0, 3, 4) && fits(8, 3, -4));
    assert!(!fits(1, 3, 4) && !fits(7, 3, -4) && !fits(0, 5, isize::MAX / 2 + 1));
    let fits = |count, stride| std::panic::catch_unwind(|| span.rows([(count, stride)], 4)).is_ok();
    assert!(fits(3, 4) && !fits(4, 3) && !fits(3, usize::MAX / 2 + 1));
    assert!(std::panic::catch_unwind(|| span.rows([(2, 4)], 4).at([2])).is_err());
}
