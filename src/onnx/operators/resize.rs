//! `Resize`, and its ways to say the new sides.

use crate::graph::operators::{
    self as ops, Coordinates, Interpolation, Kernel, Real, Resize, Rounding, Scale,
};
use crate::graph::{ElementType, Result, Side, Sides, Value, ensure};
use crate::layers::elementwise::{Formula, Operation};
use crate::onnx::call::{Call, axes_of};

/// Before it there were no attributes for coordinates and rounding, and no region.
const FIRST_SET_WITH_MODES: i64 = 11;

const COORDINATES: [(&str, Coordinates); 6] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("asymmetric", Coordinates::Asymmetric),
    ("pytorch_half_pixel", Coordinates::HalfPixelUnlessSingle),
    ("tf_half_pixel_for_nn", Coordinates::EdgeToCentre),
    ("align_corners", Coordinates::Corners),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
];

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Down),
    ("ceil", Rounding::Up),
];

/// An axis's new side, and its scale.
type Resized = (Side, Scale);

/// `scale` is the word of a float.
fn by_scale(sides: &mut Sides, side: Side, scale: Side) -> Result<Resized> {
    use ElementType::{F32, I64};
    // Positive floats are ordered as their words are.
    let is_positive = sides.may_be_at_most(Side::ONE, scale)
        && sides.may_be_at_most(scale, Side::Fixed(f32::MAX.to_bits().into()));
    ensure!(is_positive, Invalid, "a scale is not positive");
    let factor = scale.fixed().map(|word| f32::from_bits(word as u32));
    if let Some(whole) = factor.filter(|&factor| factor == f32::from(factor as u16)) {
        return Ok((sides.mul(side, Side::Fixed(whole as i64)), Scale::Given(scale)));
    }
    let float = sides.formula(Formula::Cast { from: I64, to: F32 }, [side; 3]);
    let product = sides.formula(Formula::Apply(Operation::Mul, F32), [float, scale, scale]);
    Ok((sides.formula(Formula::Cast { from: F32, to: I64 }, [product; 3]), Scale::Given(scale)))
}

/// With a policy, all axes take the smallest or the largest of their ratios.
fn by_sizes(call: &mut Call, old: &[Side], sizes: &[Side]) -> Result<Vec<Resized>> {
    let policy = call.choice(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(true)), ("not_smaller", Some(false))],
    )?;
    let ratios = sizes.iter().copied().zip(old.iter().copied());
    let Some(takes_smallest) = policy else {
        return Ok(ratios.map(|(outputs, inputs)| (outputs, Scale::Ratio { outputs, inputs })).collect());
    };
    let sides = &mut call.graph.sides;
    let common = ratios.reduce(|one, other| {
        let [left, right] = [sides.mul(one.0, other.1), sides.mul(other.0, one.1)];
        let keeps_one = sides.is_at_most(left, right).map(|is_smaller| is_smaller == takes_smallest);
        (sides.choose(keeps_one, one.0, other.0), sides.choose(keeps_one, one.1, other.1))
    });
    let (outputs, inputs) = common.unwrap_or((Side::ONE, Side::ONE));
    let rounded = |&side: &Side| {
        let doubled = sides.product(&[Side::Fixed(2), side, outputs]);
        let raised = sides.add(doubled, inputs);
        let divisor = sides.add(inputs, inputs);
        (sides.div(raised, divisor), Scale::Ratio { outputs, inputs })
    };
    Ok(old.iter().map(rounded).collect())
}

fn scales(call: &mut Call) -> Result<Vec<Side>> {
    if let Some(scales) = call.floats("scales")? {
        return Ok(scales.iter().map(|scale| Side::Fixed(scale.to_bits().into())).collect());
    }
    let Some(scales) = call.optional(if call.node.version < FIRST_SET_WITH_MODES { 1 } else { 2 }) else {
        return Ok(Vec::new());
    };
    call.graph.require_floats(&[scales])?;
    call.words(scales)
}

fn interpolation(call: &Call) -> Result<Interpolation> {
    let rounding = if call.node.version < FIRST_SET_WITH_MODES {
        Rounding::ByDirection
    } else {
        call.choice("nearest_mode", &ROUNDINGS)?
    };
    let linear = Kernel {
        cubic: None,
        excludes_outside: call.flag("exclude_outside")?,
        antialiases: call.flag("antialias")?,
    };
    let cubic = Kernel { cubic: Some(Real(call.float("cubic_coeff_a", -0.75)?)), ..linear };
    let modes = [
        ("nearest", Interpolation::Nearest(rounding)),
        ("linear", Interpolation::Weighted(linear)),
        ("bilinear", Interpolation::Weighted(linear)),
        ("cubic", Interpolation::Weighted(cubic)),
    ];
    call.choice("mode", &modes)
}

/// The region and `extrapolation_value` only concern `tf_crop_and_resize`, which is refused.
pub fn resize(call: &mut Call) -> Result<Value> {
    let (x, mut shape) = call.first()?;
    let interpolation = interpolation(call)?;
    let is_old = call.node.version < FIRST_SET_WITH_MODES;
    let coordinates = if is_old {
        Coordinates::Asymmetric
    } else {
        call.choice("coordinate_transformation_mode", &COORDINATES)?
    };
    let axes = axes_of(call.integers("axes")?, shape.len())?;
    let old: Vec<Side> = axes.iter().map(|&axis| shape[axis]).collect();
    let given_scales = scales(call)?;
    let sizes = call.setting("sizes", 3)?.unwrap_or_default();
    let has_one_list = [[0, axes.len()], [axes.len(), 0]].contains(&[given_scales.len(), sizes.len()]);
    ensure!(has_one_list, Invalid, "it needs either a scale or a size for each axis");
    let resized = if sizes.is_empty() {
        old.iter()
            .zip(given_scales)
            .map(|(&side, scale)| by_scale(&mut call.graph.sides, side, scale))
            .collect()
    } else {
        by_sizes(call, &old, &sizes)
    }?;
    let mut scales = vec![Scale::Ratio { outputs: Side::ONE, inputs: Side::ONE }; shape.len()];
    for (axis, (side, scale)) in axes.into_iter().zip(resized) {
        shape[axis] = side;
        scales[axis] = scale;
    }
    let resize = Resize { scales, coordinates, interpolation };
    let element = call.graph.element(x);
    if element.is_float() || matches!(interpolation, Interpolation::Nearest(_)) {
        return ops::resize(call.graph, x, shape, resize);
    }
    // Integers are mixed as floats, and rounded.
    let floats = ops::cast(call.graph, x, ElementType::F32)?;
    let mut result = ops::resize(call.graph, floats, shape, resize)?;
    if let Some((low, high)) = ops::range_of_bytes(element) {
        result = ops::function(call.graph, crate::Function::Clamp(low, high), result)?;
    }
    let rounded = ops::apply(call.graph, Operation::Round, &[result])?;
    ops::cast(call.graph, rounded, element)
}
