//! Prepares a channels-last layer once, and runs it with a fused bias, residual and SiLU.

use nnpack::{Context, Conv, Error, Function, Layout};

fn main() -> Result<(), Error> {
    let layer = Conv::new(4, 4, &[6, 6], &[3]).padding(&[1]).layout(Layout::ChannelsLast);
    let layer = layer.function(Function::Silu).build()?;
    let (lens, context) = (layer.lens(), Context::default());
    let prepared = layer.prepare(&context, &vec![0.0625; lens.kernel], Some(&[0.0, -1.0, -2.0, -3.0]))?;

    let (image, mut output) = (vec![1.0; lens.input], vec![0.0; lens.output]);
    prepared.output(&context, &image, Some(&image), &mut output)?;
    println!("the first pixel is {:.3?}", &output[..4]);
    Ok(())
}
