//! What the host and the committed PTX must agree on. The calls are tested in `pipeline`.

use super::*;
use crate::image::{FrameFormat, PixelFormat, TensorSpec};
use crate::plan::Branch;

#[test]
fn every_launch_names_a_kernel_that_takes_an_argument_of_its_size() {
    for &pixels in PixelFormat::ALL {
        let format = FrameFormat::new(pixels, (64, 64), None).unwrap();
        let layout = Layout::new(format, Branch::ALL, TensorSpec::new(8, 8), 20).unwrap();
        let launches = Scratch::new(&Allocator::Plain, &layout).unwrap().launches(&layout, 1);
        assert_eq!(launches.len(), 4);
        for Launch { ptx, entry, argument, .. } in launches {
            let parameter =
                format!(" {}_param_0[{}]", entry.to_str().unwrap(), size_of_val(&argument[..]));
            assert!(ptx.to_str().unwrap().contains(&parameter), "no{parameter}");
        }
    }
}
