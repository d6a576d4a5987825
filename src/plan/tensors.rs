//! The tensors of a frame. Each is a branch, and is known by its name.

use super::stages::{Branch, UNPACK_NAME, is_branch_name};
use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, Letterbox, TensorSpec};

/// The name of a published array has 31 bytes, and that of a tensor's map adds 10 to the tensor's.
const MAX_NAME_BYTES: usize = 21;

/// A tensor as the user asked for it.
#[derive(Clone, Debug)]
pub(crate) struct NamedTensor {
    pub(crate) name: String,
    pub(crate) spec: TensorSpec,
}

impl NamedTensor {
    /// Returns the tensor that the branch `tensor` makes if the user names none.
    pub(crate) fn unnamed(spec: TensorSpec) -> Self {
        Self { name: Branch::Tensor.to_string(), spec }
    }

    /// Checks the name, and all of the description that does not depend on the frame.
    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.name;
        if !is_branch_name(name, MAX_NAME_BYTES) {
            return Err(Error::settings(format!(
                "{name:?} cannot name a tensor: use a letter, and then up to {} letters, digits, - and _",
                MAX_NAME_BYTES - 1
            )));
        }
        let is_other_branch = name.parse().is_ok_and(|_: Branch| !self.is_unnamed());
        if name.eq_ignore_ascii_case(UNPACK_NAME) || is_other_branch {
            return Err(Error::settings(format!(
                "there is a stage called {name:?} already: give the tensor another name"
            )));
        }
        let size_setting = if self.is_unnamed() { "--tensor-size or size=" } else { "its size" };
        self.spec.check(size_setting).map_err(|error| self.with_name(error))
    }

    fn is_unnamed(&self) -> bool {
        self.name == Branch::Tensor.name()
    }

    /// Says in an error which tensor it is about.
    fn with_name(&self, error: Error) -> Error {
        if self.is_unnamed() {
            error
        } else {
            Error::settings(format!("tensor {}: {error}", self.name))
        }
    }
}

/// A tensor that has been fitted to its source's picture.
#[derive(Clone, Debug)]
pub(crate) struct TensorPlan {
    pub(crate) name: String,
    pub(crate) spec: TensorSpec,
    pub(crate) letterbox: Letterbox,
}

impl TensorPlan {
    pub(crate) fn new(tensor: &NamedTensor, frame: &FrameFormat) -> Result<Self> {
        tensor.check()?;
        let letterbox =
            Letterbox::new(frame, &tensor.spec).map_err(|error| tensor.with_name(error))?;
        Ok(Self { name: tensor.name.clone(), spec: tensor.spec, letterbox })
    }

    /// Returns the bytes that are written for each frame, which leaves out the padding.
    pub(crate) fn written_bytes(&self) -> usize {
        let (width, height) = self.letterbox.inner;
        width as usize * height as usize * self.spec.pixel_bytes()
    }
}
