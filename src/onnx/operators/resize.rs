//! `Resize`: where each output lies among the inputs, and what those around it weigh.

use crate::graph::{Result, Value, checked_volume, ensure, refusal};
use crate::onnx::translate::{Call, axes_of, sizes_of};

/// Before it there were no attributes for coordinates and rounding, and no region.
const FIRST_SET_WITH_MODES: i64 = 11;

#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    scale: f32,
}

type Coordinate = fn(Axis, f32) -> f32;

fn half_pixel(axis: Axis, output: f32) -> f32 {
    (output + 0.5) / axis.scale - 0.5
}

const COORDINATES: [(&str, Coordinate); 6] = [
    ("half_pixel", half_pixel),
    ("asymmetric", |axis, output| output / axis.scale),
    ("pytorch_half_pixel", |axis, output| if axis.outputs > 1 { half_pixel(axis, output) } else { 0.0 }),
    ("tf_half_pixel_for_nn", |axis, output| (output + 0.5) / axis.scale),
    ("align_corners", |axis, output| output * (axis.inputs as f32 - 1.0) / (axis.outputs.max(2) - 1) as f32),
    ("half_pixel_symmetric", |axis, output| {
        (axis.inputs as f32 - axis.outputs as f32 / axis.scale) / 2.0 + half_pixel(axis, output)
    }),
];

type Rounding = fn(f32) -> f32;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |x| (x - 0.5).ceil()),
    ("round_prefer_ceil", |x| (x + 0.5).floor()),
    ("floor", f32::floor),
    ("ceil", f32::ceil),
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
    type Pick = fn(f32, f32) -> f32;
    let pick: [(_, Option<Pick>); 3] =
        [("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
    let ratios = || chosen.iter().zip(&sizes).map(|(&axis, &size)| size as f32 / shape[axis] as f32);
    let common = call.choice("keep_aspect_ratio_policy", &pick)?.and_then(|pick| ratios().reduce(pick));
    let mut axes: Vec<Axis> =
        shape.iter().map(|&side| Axis { inputs: side, outputs: side, scale: 1.0 }).collect();
    for (index, &axis) in chosen.iter().enumerate() {
        let side = shape[axis] as f32;
        (axes[axis].outputs, axes[axis].scale) = match (scales.get(index), common) {
            (Some(&scale), _) => ((side * scale) as usize, scale),
            (_, Some(scale)) => ((side * scale).round() as usize, scale),
            _ => (sizes[index], sizes[index] as f32 / side),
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
    checked_volume(&sizes)?;
    // Readers disagree on where the corners are, if a scale gives no whole size.
    let is_whole = |axis: &Axis| (axis.inputs as f32 * axis.scale - axis.outputs as f32).abs() < 1e-3;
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
            } else if axis.scale < 1.0 {
                f32::ceil
            } else {
                f32::floor
            }
        };
        return call.graph.resize_nearest(x, &sizes, |axis, output| {
            rounding(axes[axis])(coordinate(axes[axis], output as f32)) as i64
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
    for (number, &axis) in axes.iter().enumerate().rev().filter(|(_, axis)| axis.scale != 1.0) {
        const MAX_RADIUS: usize = 128;
        let density = if smooths { axis.scale.min(1.0) } else { 1.0 };
        let radius = (if mode == Mode::Linear { 1.0 } else { 2.0 } / density).ceil() as usize;
        ensure!(
            radius <= MAX_RADIUS,
            Unsupported,
            "antialias is not supported for a scale of {}",
            axis.scale
        );
        let tap = |output: usize, tap: usize| {
            let centre = coordinate(axis, output as f32);
            let input = (centre.floor() as i64).saturating_add(tap as i64 + 1 - radius as i64);
            let is_excluded = excludes && !(0..axis.inputs as i64).contains(&input);
            (input, if is_excluded { 0.0 } else { weight_at((input as f32 - centre) * density) })
        };
        x = call.graph.resize_weighted(x, number, [axis.outputs, 2 * radius], |output, own| {
            let (input, weight) = tap(output, own);
            (input, weight / (0..2 * radius).map(|other| tap(output, other).1).sum::<f32>())
        })?;
    }
    Ok(x)
}
