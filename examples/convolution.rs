//! Precomputes a kernel, and applies it to an image with a fused ReLU.

use nnpack::{Activation, Algorithm, Context, Conv2d, Convolution, Error, Kernel, Padding, Size};

fn main() -> Result<(), Error> {
    let layer =
        Conv2d { input_padding: Padding::uniform(1), ..Conv2d::new(3, 2, Size::square(4), Size::square(3)) };
    let convolution = Convolution::new(&layer, Algorithm::Auto, Activation::Relu(0.0))?;
    let context = Context::default();

    let mut kernel = vec![0.0; convolution.precomputed_len(&context)?];
    convolution.precompute(&context, &[1.0; 2 * 3 * 9], &mut kernel)?;

    let (image, bias, mut output) = ([1.0; 3 * 16], [0.0, -15.0], [0.0; 2 * 16]);
    convolution.output(&context, &image, Kernel::Precomputed(&kernel), Some(&bias), &mut output, None)?;
    output.chunks(4).for_each(|row| println!("{row:2.0?}"));
    Ok(())
}
