//! Times the ways for the CPU to read the tensor. They differ most on Nano and TX2, where mapped
//! memory is uncached.

use std::hint::black_box;

use super::rows::TimingRow;
use crate::base::error::Result;
use crate::base::time;
use crate::pipeline::{Hooks, Pipeline};
use crate::timing::Distribution;
use crate::{Tensor, TensorMemory, TensorSpec, TensorType};

/// One way to read the tensor, and the memory that the tensor is in.
struct Method {
    name: &'static str,
    memory: TensorMemory,
    read: fn(Tensor) -> Result<()>,
}

const METHODS: [Method; 3] = [
    Method { name: "elements", memory: TensorMemory::Host, read: read_elements },
    Method { name: "host", memory: TensorMemory::Host, read: copy },
    Method { name: "device", memory: TensorMemory::Device, read: copy },
];

/// Returns a row for each method. `pipeline` must have only the branch `tensor`. Each method has a run of its own,
/// so that none finds the tensor in a cache that another has filled.
pub(super) fn time_reads(
    pipeline: &Pipeline,
    spec: TensorSpec,
    hooks: impl Fn() -> Hooks,
) -> Result<Vec<TimingRow>> {
    let mut rows = Vec::new();
    for method in METHODS {
        let ready = pipeline.clone().tensor(spec.memory(method.memory)).prepare_with(hooks())?;
        let mut times = Distribution::default();
        let mut outcome = Ok(());
        ready.run(|frame| {
            if outcome.is_err() {
                return;
            }
            let Some(tensor) = frame.tensor() else { return };
            let began_at = time::now();
            outcome = (method.read)(tensor);
            times.add(time::now() - began_at);
        })?;
        outcome?;
        rows.push(TimingRow::new(method.name, times.figures(), spec.bytes()));
    }
    Ok(rows)
}

/// Loads every element in place.
fn read_elements(tensor: Tensor) -> Result<()> {
    match tensor.element() {
        TensorType::U8 => load_each(tensor.bytes().unwrap_or_default()),
        TensorType::F16 => load_each(tensor.as_f16_bits().unwrap_or_default()),
        TensorType::F32 => load_each(tensor.as_f32().unwrap_or_default()),
    }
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
