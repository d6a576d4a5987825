//! The library's plain types, cut down to what the protocols use.

pub(crate) mod error {
    pub(crate) type Result<T, E = std::convert::Infallible> = std::result::Result<T, E>;
}

pub(crate) mod span {
    pub(crate) const MAX_STAGES: usize = 8;
}

pub(crate) mod image {
    pub(crate) type Gains = [u64; 0];
    pub(crate) type RawSettings = [u64; 0];
}

pub(crate) mod plan {
    use crate::sync::AtomicU32;

    pub(crate) struct Layout;

    #[derive(Default)]
    pub(crate) struct Signal {
        pub(crate) started: AtomicU32,
        pub(crate) done: AtomicU32,
    }
}

pub(crate) mod params {
    #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    pub(crate) struct Job {
        pub(crate) ticket: u32,
        pub(crate) skip: u32,
    }
}
