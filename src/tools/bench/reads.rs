//! Times the ways for the CPU to read the tensor. They differ most on Nano and TX2, where mapped
//! memory is uncached.

use std::hint::black_box;

use super::table::TimingRow;
use crate::base::error::Result;
use crate::base::time;
use crate::pipeline::{Hooks, Pipeline};
use crate::timing::Distribution;
use crate::{Tensor, TensorMemory, TensorSpec};

struct Way {
    name: &'static str,
    memory: TensorMemory,
    read: fn(Tensor) -> Result<()>,
}

const WAYS: [Way; 3] = [
    Way { name: "elements", memory: TensorMemory::Host, read: read_elements },
    Way { name: "host", memory: TensorMemory::Host, read: copy },
    Way { name: "device", memory: TensorMemory::Device, read: copy },
];

/// `pipeline` must make a tensor. Each way has a run of its own, so that none finds the tensor in a
/// cache that another has filled.
pub(super) fn time_reads(
    pipeline: &Pipeline,
    spec: TensorSpec,
    hooks: impl Fn() -> Hooks,
) -> Result<Vec<TimingRow>> {
    let mut rows = Vec::new();
    for way in WAYS {
        let ready = pipeline.clone().tensor(spec.memory(way.memory)).prepare_with(hooks())?;
        let mut times = Distribution::default();
        let mut first_error = Ok(());
        ready.run(|frame| {
            let Some(tensor) = frame.tensor().filter(|_| first_error.is_ok()) else { return };
            let began_at = time::now();
            first_error = (way.read)(tensor);
            times.add(time::now() - began_at);
        })?;
        first_error?;
        rows.push(TimingRow::new(way.name, times.figures(), spec.bytes()));
    }
    Ok(rows)
}

fn read_elements(tensor: Tensor) -> Result<()> {
    load_each(tensor.as_f16_bits().unwrap_or_default());
    load_each(tensor.as_f32().unwrap_or_default());
    Ok(())
}

fn load_each<T: Copy>(elements: &[T]) {
    for &element in elements {
        black_box(element);
    }
}

fn copy(tensor: Tensor) -> Result<()> {
    black_box(tensor.copy_bytes()?);
    Ok(())
}
