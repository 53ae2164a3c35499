//! `Resize`: where each output lies among the inputs, and what those around it weigh.

use crate::graph::{Result, Value, checked_volume, ensure, refusal};
use crate::onnx::translate::{Call, axes_of, sizes_of};

/// Before it there were no attributes for coordinates and rounding, and no region.
const FIRST_SET_WITH_MODES: i64 = 11;

/// A scale as the quotient of two numbers that are exact.
#[derive(Clone, Copy)]
struct Ratio {
    above: f64,
    below: f64,
}

impl Ratio {
    fn of_sides(outputs: usize, inputs: usize) -> Self {
        Self { above: outputs as f64, below: inputs as f64 }
    }

    fn value(self) -> f64 {
        self.above / self.below
    }
}

#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    scale: Ratio,
}

impl Axis {
    fn scaled(inputs: usize, scale: f32) -> Self {
        let outputs = (inputs as f32 * scale) as usize;
        let of_sides = Ratio::of_sides(outputs, inputs);
        let is_rounded_ratio = of_sides.value() as f32 == scale;
        Self {
            inputs,
            outputs,
            scale: if is_rounded_ratio { of_sides } else { Ratio { above: scale.into(), below: 1.0 } },
        }
    }

    fn is_resized(&self) -> bool {
        self.inputs != self.outputs || self.scale.above != self.scale.below
    }

    /// A length among the outputs as one among the inputs. It takes one division, so a tie is exact.
    fn unscaled(self, length: f64) -> f64 {
        let exact = length * self.scale.below / self.scale.above;
        // A scale such as a third is only known to a float's precision.
        if self.scale.below == 1.0 { f64::from(exact as f32) } else { exact }
    }
}

type Coordinate = fn(Axis, f64) -> f64;

fn half_pixel(axis: Axis, output: f64) -> f64 {
    axis.unscaled(output + 0.5) - 0.5
}

const COORDINATES: [(&str, Coordinate); 6] = [
    ("half_pixel", half_pixel),
    ("asymmetric", Axis::unscaled),
    ("pytorch_half_pixel", |axis, output| if axis.outputs > 1 { half_pixel(axis, output) } else { 0.0 }),
    ("tf_half_pixel_for_nn", |axis, output| axis.unscaled(output + 0.5)),
    ("align_corners", |axis, output| output * (axis.inputs as f64 - 1.0) / (axis.outputs.max(2) - 1) as f64),
    ("half_pixel_symmetric", |axis, output| {
        axis.inputs as f64 / 2.0 + half_pixel(axis, output - axis.outputs as f64 / 2.0)
    }),
];

type Rounding = fn(f64) -> f64;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |x| (x - 0.5).ceil()),
    ("round_prefer_ceil", |x| (x + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

fn read_axes(call: &mut Call, shape: &[usize]) -> Result<Vec<Axis>> {
    let chosen = axes_of(call.integers("axes")?, shape.len())?;
    let scales = call.optional(if call.version < FIRST_SET_WITH_MODES { 1 } else { 2 });
    let scales = scales.map(|scales| call.graph.known_floats(scales)).transpose()?.unwrap_or_default();
    let sizes = sizes_of(&call.setting("sizes", 3)?.unwrap_or_default())?;
    let mut lens = [scales.len(), sizes.len()];
    lens.sort_unstable();
    ensure!(
        lens == [0, chosen.len()] && scales.iter().all(|&scale| scale > 0.0),
        Invalid,
        "it needs either a scale or a size for each axis"
    );
    type Pick = fn(Ratio, Ratio) -> Ratio;
    let pick: [(_, Option<Pick>); 3] = [
        ("stretch", None),
        ("not_larger", Some(|a, b| if a.value() < b.value() { a } else { b })),
        ("not_smaller", Some(|a, b| if a.value() > b.value() { a } else { b })),
    ];
    let ratios = || chosen.iter().zip(&sizes).map(|(&axis, &size)| Ratio::of_sides(size, shape[axis]));
    let common = call.choice("keep_aspect_ratio_policy", &pick)?.and_then(|pick| ratios().reduce(pick));
    let mut axes: Vec<Axis> = shape.iter().map(|&side| Axis::scaled(side, 1.0)).collect();
    for (index, &axis) in chosen.iter().enumerate() {
        let inputs = shape[axis];
        axes[axis] = match (scales.get(index), common) {
            (Some(&scale), _) => Axis::scaled(inputs, scale),
            (_, Some(scale)) => {
                Axis { inputs, outputs: (inputs as f64 * scale.above / scale.below).round() as usize, scale }
            }
            _ => Axis { inputs, outputs: sizes[index], scale: Ratio::of_sides(sizes[index], inputs) },
        };
    }
    Ok(axes)
}

/// The region and `extrapolation_value` only concern `tf_crop_and_resize`, which is refused.
pub fn resize(call: &mut Call) -> Result<Value> {
    let (mut x, shape) = call.first()?;
    let mode =
        call.choice("mode", &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)])?;
    let is_old = call.version < FIRST_SET_WITH_MODES;
    let coordinate = call.choice("coordinate_transformation_mode", &COORDINATES[usize::from(is_old)..])?;
    let (rounding, axes) = (call.choice("nearest_mode", &ROUNDINGS)?, read_axes(call, &shape)?);
    let sizes: Vec<usize> = axes.iter().map(|axis| axis.outputs).collect();
    if checked_volume(&sizes)? == 0 {
        return call.graph.filled(call.graph.element(x), &sizes, 0);
    }
    // Readers disagree on where the corners are, if a scale gives no whole size.
    let is_whole = |axis: &Axis| (axis.inputs as f64 * axis.scale.value() - axis.outputs as f64).abs() < 1e-3;
    let aligns = call.node.attributes.iter().any(|attribute| attribute.text == b"align_corners");
    if aligns && !axes.iter().all(is_whole) {
        return Err(refusal!(
            Unsupported,
            "align_corners is not supported with scales that give no whole size"
        ));
    }
    if mode == Mode::Nearest {
        let rounding = |axis: Axis| {
            if !is_old {
                rounding
            } else if axis.scale.value() < 1.0 {
                f64::ceil
            } else {
                f64::floor
            }
        };
        return call.graph.resize_nearest(x, &sizes, |axis, output| {
            let axis = axes[axis];
            if axis.is_resized() {
                rounding(axis)(coordinate(axis, output as f64)) as i64
            } else {
                output as i64
            }
        });
    }
    let (slope, excludes, smooths) =
        (call.float("cubic_coeff_a", -0.75)?, call.flag("exclude_outside")?, call.flag("antialias")?);
    let weight_at = |distance: f32| match (mode, distance.abs()) {
        (Mode::Linear, distance) => (1.0 - distance).max(0.0),
        (_, near) if near <= 1.0 => ((slope + 2.0) * near - (slope + 3.0)) * near * near + 1.0,
        (_, far) if far < 2.0 => slope * (((far - 5.0) * far + 8.0) * far - 4.0),
        _ => 0.0,
    };
    for (number, &axis) in axes.iter().enumerate().rev().filter(|(_, axis)| axis.is_resized()) {
        const MAX_RADIUS: usize = 128;
        let density = if smooths { axis.scale.value().min(1.0) as f32 } else { 1.0 };
        let radius = (if mode == Mode::Linear { 1.0 } else { 2.0 } / density).ceil() as usize;
        ensure!(
            radius <= MAX_RADIUS,
            Unsupported,
            "antialias is not supported for a scale of {}",
            axis.scale.value()
        );
        let tap = |output: usize, tap: usize| {
            let centre = coordinate(axis, output as f64);
            let input = (centre.floor() as i64).saturating_add(tap as i64 + 1 - radius as i64);
            let is_excluded = excludes && !(0..axis.inputs as i64).contains(&input);
            (input, if is_excluded { 0.0 } else { weight_at((input as f64 - centre) as f32 * density) })
        };
        x = call.graph.resize_weighted(x, number, [axis.outputs, 2 * radius], |output, own| {
            let (input, weight) = tap(output, own);
            (input, weight / (0..2 * radius).map(|other| tap(output, other).1).sum::<f32>())
        })?;
    }
    Ok(x)
}
