//! The marker trait for types that a custom kernel can take as parameters or give as its result.

/// A type that can pass between the host and a kernel as its bytes.
///
/// # Safety
/// Any bytes must make a valid value, and the type must have no padding. An example is a
/// `#[repr(C)]` struct of numbers, with explicit fields in place of any gaps.
#[doc(alias = "Pod")]
pub unsafe trait Plain: Copy + 'static {}

macro_rules! impl_plain {
    ($($number:ty),+) => {$(
        // SAFETY: any bytes make a valid number, and a number has no padding.
        unsafe impl Plain for $number {}
    )+};
}
impl_plain!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

// SAFETY: an array consists of its elements, with no padding between them.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}
