//! The [balance](crate::kernels::matmul::balance) of a layer's input channels, for the methods that work in pairs.

use crate::layers::convolution::geometry::Geometry;
use crate::layers::matmul::{Matrix, find_balance};
use crate::simd::{Dst, Isa, Src};

/// Writes a factor for each input channel of one group.
pub fn balance_inputs(isa: Isa, geometry: &Geometry, kernel: Src, group: usize, balance: Dst) {
    let [group_stride, input, output] = geometry.kernel_strides();
    let of_tap = |tap: usize| Matrix {
        data: kernel.skip(group * group_stride + tap * geometry.tap_stride()),
        strides: [input, output],
    };
    find_balance(isa, (0..geometry.kernel_area()).map(of_tap), geometry.outputs, balance);
}
