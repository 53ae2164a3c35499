use super::*;
use crate::FullyConnected;

/// `result[i][j] = Σ a(i, k) · b(k, j)`.
fn product(
    [rows, columns, depth]: [usize; 3],
    a: impl Fn(usize, usize) -> f32,
    b: impl Fn(usize, usize) -> f32,
) -> Vec<f64> {
    (0..rows * columns)
        .map(|at| (0..depth).map(|k| f64::from(a(at / columns, k)) * f64::from(b(k, at % columns))).sum())
        .collect()
}

fn check((batch, inputs, outputs): (usize, usize, usize)) {
    let layer = FullyConnected { batch_size: batch, input_channels: inputs, output_channels: outputs };
    let (x, w, g) = (uniform(batch * inputs, 1), uniform(outputs * inputs, 2), uniform(batch * outputs, 3));
    let exact = [
        product([batch, outputs, inputs], |n, i| x[n * inputs + i], |i, o| w[o * inputs + i]),
        product([batch, inputs, outputs], |n, o| g[n * outputs + o], |o, i| w[o * inputs + i]),
        product([outputs, inputs, batch], |o, n| g[n * outputs + o], |n, i| x[n * inputs + i]),
        product([1, outputs, batch], |_, _| 1.0, |n, o| g[n * outputs + o]),
    ];
    for context in contexts() {
        let y = on_any_threads(&context, |context| {
            filled(g.len(), |result| layer.output(context, &x, &w, result))
        });
        let dx = on_any_threads(&context, |context| {
            filled(x.len(), |result| layer.input_gradient(context, &g, &w, result))
        });
        let both = on_any_threads(&context, |context| {
            filled(w.len() + outputs, |result| {
                let (kernel, bias) = result.split_at_mut(w.len());
                layer.kernel_gradient(context, &x, &g, kernel, Some(bias))
            })
        });
        let (dw, db) = both.split_at(w.len());
        for (pass, got) in [&y, &dx, dw, db].into_iter().enumerate() {
            assert!(error(got, &exact[pass]) <= 3e-6, "result {pass} on {:?}", context.isa);
        }
        assert_adjoint(&y, &g, &x, &dx);
        assert_adjoint(&y, &g, &w, dw);
    }
}

#[test]
fn all_passes_match_the_reference() {
    for_random(60, (1..40usize, 1..150usize, 1..80usize), check);
    proving_splits(|| [(3, 200, 50), (20, 200, 150)].into_iter().for_each(check));
    let large =
        [(5, 300, 70), (1, 25_088, 30), (17, 9000, 20), (300, 20, 1100), (1, 40, 1100), (3, 40, 1100)];
    large.into_iter().take(if is_emulated() { 1 } else { usize::MAX }).for_each(check);
}

fn alternative_half(bits: u16) -> f32 {
    let exponent = i32::from(bits >> 10 & 31);
    let fraction = f32::from(bits & 1023) / 1024.0;
    let magnitude =
        if exponent == 0 { fraction * 2f32.powi(-14) } else { (1.0 + fraction) * 2f32.powi(exponent - 15) };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

#[test]
fn every_half_weight_is_read_exactly() {
    assert_eq!([0x7C00, 0x7E00].map(alternative_half), [65536.0, 98304.0]);
    // Lane 0 goes through the vector conversion, and lane 16 through the tail.
    for place in [0, 16] {
        let layer = FullyConnected { batch_size: 1, input_channels: 17, output_channels: 1 << 16 };
        let kernel: Vec<u16> = (0..=u16::MAX)
            .flat_map(|bits| (0..17).map(move |at| if at == place { bits } else { 0 }))
            .collect();
        for context in contexts() {
            let output =
                filled(1 << 16, |result| layer.output_with_halves(&context, &[1.0; 17], &kernel, result));
            assert!(
                (0..=u16::MAX).all(|bits| output[usize::from(bits)] == alternative_half(bits)),
                "{:?}",
                context.isa
            );
        }
    }
}

#[test]
fn half_weights_match_the_reference_at_any_length() {
    for inputs in (1..36).chain([1531, 9001]) {
        let layer = FullyConnected { batch_size: 1, input_channels: inputs, output_channels: 61 };
        let (x, w): (_, Vec<u16>) = (
            uniform(inputs, 1),
            uniform(61 * inputs, 2).iter().map(|&w| half::f16::from_f32(w).to_bits()).collect(),
        );
        let exact = product([1, 61, inputs], |_, i| x[i], |i, o| alternative_half(w[o * inputs + i]));
        for context in contexts() {
            proving_splits(|| {
                let got = on_any_threads(&context, |context| {
                    filled(61, |result| layer.output_with_halves(context, &x, &w, result))
                });
                assert!(error(&got, &exact) <= 3e-6);
            });
        }
    }
}
