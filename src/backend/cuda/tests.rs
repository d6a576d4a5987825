//! Checks that the host and the kernels agree on the data that they share. The CUDA calls are
//! tested in `pipeline`.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::path::Path;

use super::launches::{self, Gpu, Launch, Scratch};
use super::params;
use crate::image::{CELL, FOOTPRINT_BITS, Footprint, LENS_BITS, Levels, Tap, WEIGHT_BITS};
use crate::memory::Allocator;
use crate::plan::{Geometry, PLACE_BITS, ROW_CHUNKS, Signal, Totals};
use crate::tools::selftest::{cases, routes};

/// Returns the assertions that the CUDA source must make about the twins of the given Rust structs.
///
/// An entry is `RustType as CudaName { fields }`. A field that is an array in Rust and separate
/// fields in CUDA is written `field as [first, second]`.
macro_rules! assertions_for {
    ($($rust:ty as $cuda:ident { $($field:ident $(as [$($part:ident),+])?),+ $(,)? })+) => {{
        let mut lines = BTreeSet::new();
        $({
            type Struct = $rust;
            // This pattern does not compile if a field is missing from the list.
            let _ = |Struct { $($field: _),+ }: Struct| ();
            let name = stringify!($cuda);
            lines.insert(format!("ASSERT_SIZE({name}, {});", size_of::<Struct>()));
            $(lines.extend(field_assertions(
                name,
                assertions_for!(@names $field $($($part)+)?),
                offset_of!(Struct, $field),
                size_of_field(|it: &Struct| &it.$field),
            ));)+
        })+
        lines
    }};
    (@names $field:ident) => { &[stringify!($field)] };
    (@names $field:ident $($part:ident)+) => { &[$(stringify!($part)),+] };
}

fn size_of_field<Struct, Field>(_: fn(&Struct) -> &Field) -> usize {
    size_of::<Field>()
}

/// Returns the assertions for CUDA `fields` of equal size that together make up one Rust field.
fn field_assertions(name: &str, fields: &[&str], offset: usize, bytes: usize) -> Vec<String> {
    let field_bytes = bytes / fields.len();
    let mut lines = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        let field_offset = offset + index * field_bytes;
        lines.push(format!("ASSERT_FIELD({name}, {field}, {field_offset}, {field_bytes});"));
    }
    lines
}

/// Returns the lines of the kernels' source that start with `prefix`.
fn cuda_lines_starting_with(prefix: &str) -> BTreeSet<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = vec![root.join("include/steadyframe.cuh")];
    for entry in std::fs::read_dir(root.join("kernels")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh") {
            paths.push(path);
        }
    }
    let mut lines = BTreeSet::new();
    for path in paths {
        let text = std::fs::read_to_string(path).unwrap();
        lines.extend(text.lines().filter(|line| line.starts_with(prefix)).map(String::from));
    }
    lines
}

/// The CUDA compiler checks the same assertions against the CUDA structs: see `kernels/offsets.cuh`.
#[test]
fn the_cuda_source_asserts_the_layout_of_every_rust_struct_that_it_shares() {
    let from_rust = assertions_for! {
        Levels as Levels { shift, most, black, factors }
        params::Job as Job { ticket, skip, input, picture, previous, results, levels }
        Signal as Signal { started_at, last_block_at, ended_at, started, done }
        params::Stage as Stage { job, blocks_done, index, result_offset }
        Geometry as Geometry { width, height, pitch, rgb_offset }
        params::Custom as OwnParams { stage, geometry }

        params::Plane as Plane { offset, stride }
        params::Colour as Colour { black, luma_gain, red_v, green_u, green_v, blue_u }
        params::Part as Part {
            size as [width, height], skip as [skip_x, skip_y], mirrors as [mirrors_x, mirrors_y], red,
        }
        params::Relay as Relay { job, first_pass_ran, ready }
        params::Targets as Targets { intermediate, writes_luma, rgb_tickets }
        params::RowGroup as RowGroup { top, kept }
        params::Unpack as UnpackParams {
            stage, geometry, mapped_job, relay, channel_sums, tones, row_groups, kept_frame, targets,
            planes, part, colour, row_group_count, is_last_pass, unused,
        }
        params::Reading as Reading { words, origins, offsets, map_pitch, origin, step_x, step_y }
        params::Remap as RemapParams { pass, reading }
        params::RemapBoth as RemapBothParams { remap, distorted, offset, tickets }

        params::TensorOutput as TensorOutput {
            size as [width, height], offset as [left, top], inner as [inner_width, inner_height],
            element_bytes, channels, is_interleaved, is_bgr, on_device, segment, scale, bias,
        }
        Tap as Tap { first, weight }
        params::Taps as Taps { columns, rows, blends_columns, unused }
        params::Tensor as TensorParams { stage, output, taps, reading }
        params::Component as Component { offset, stride, byte, step, shift_x, shift_y }
        params::Direct as DirectParams {
            stage, output, taps, kept_frame, components, colour, planes, group_shift, group_bytes,
            unused,
        }
        Footprint as Footprint { first, count, weights_at }
        params::Antialias as AntialiasParams { stage, output, columns, rows, weights, reading }

        params::Corners as CornersParams { stage, geometry, threshold, unused }
        Totals as Totals { histogram, channel_sums, gradient_energy }
        params::Stats as StatsParams { stage, geometry, totals }

        params::Fault as Fault { signal_early, trap, delay_us }
        params::Faulty as FaultyParams { tensor, fault }
    };
    let in_cuda = cuda_lines_starting_with("ASSERT_");

    let only_rust: Vec<_> = from_rust.difference(&in_cuda).collect();
    let only_cuda: Vec<_> = in_cuda.difference(&from_rust).collect();
    assert!(
        only_rust.is_empty() && only_cuda.is_empty(),
        "the Rust structs need {only_rust:#?}, but the CUDA source has {only_cuda:#?}"
    );
}

#[test]
fn the_cuda_source_has_the_same_constants() {
    let constants = [
        ("BLOCK", params::BLOCK),
        ("RUN", params::RUN),
        ("SEGMENT", params::SEGMENT),
        ("ROW_CHUNKS", ROW_CHUNKS),
        ("LENS_BITS", LENS_BITS),
        ("FOOTPRINT_BITS", FOOTPRINT_BITS),
        ("CELL", CELL),
        ("PLACE_BITS", PLACE_BITS),
        ("WEIGHT_BITS", WEIGHT_BITS),
    ];
    let in_cuda = cuda_lines_starting_with("constexpr u32 ");
    for (name, value) in constants {
        let line = format!("constexpr u32 {name} = {value};");
        assert!(in_cuda.contains(&line), "the CUDA source lacks `{line}`");
    }
}

/// Users keep PTX that was compiled with an earlier `steadyframe.cuh`. What that PTX reads and
/// writes must therefore stay in place, even if both sides are changed together.
#[test]
fn the_layout_that_users_ptx_depends_on_is_unchanged() {
    macro_rules! offsets {
        ($type:ty: $($field:ident),+) => { [$(offset_of!($type, $field)),+] };
    }
    assert_eq!(offsets!(params::Job: ticket, skip, picture, previous, results), [0, 4, 16, 24, 32]);
    assert_eq!(offsets!(params::Stage: job, blocks_done, index, result_offset), [0, 8, 16, 20]);
    assert_eq!(offsets!(Geometry: width, height, pitch, rgb_offset), [0, 4, 8, 12]);
    assert_eq!(offsets!(params::Custom: stage, geometry), [0, 24]);
    assert_eq!(
        offsets!(Signal: started_at, last_block_at, ended_at, started, done),
        [0, 8, 16, 24, 28]
    );
    assert_eq!(size_of::<params::Custom>(), 40);
    assert_eq!(size_of::<Signal>(), 64);
    assert_eq!(params::BLOCK, 256);
}

/// Returns the entry point of each kernel in some PTX.
fn entries_in(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.split(".entry ").skip(1).filter_map(|body| body.split('(').next())
}

/// Only a GPU can run the kernels. This shows that the self-test would run every one of them.
#[test]
fn the_selftests_layouts_launch_every_kernel_with_an_argument_of_its_size() {
    let gpu = Gpu { multiprocessors: 1, writes_across_bus: false };
    let mut early_starts = 0;
    let mut launched = BTreeSet::new();
    let mut compiled = BTreeSet::new();
    let formats = cases::layouts(&cases::SMALL_SIZES[..1]).map(Result::unwrap);
    let routes = routes::routes(&cases::SMALL_SIZES).map(|case| case.unwrap().omitted);
    for layout in formats.chain(routes) {
        let mut scratch = Scratch::new(&Allocator::Plain, &layout).unwrap();
        let mut launches = launches::plan(&mut scratch, &layout, gpu).unwrap();
        assert_eq!(launches.len(), layout.stage_count());
        early_starts += usize::from(launches::starts_tensors_early(&layout, &launches[0]));
        let second_pass = launches[0].second_pass.take();
        launches.extend(second_pass.map(|launch| *launch));
        for Launch { ptx, entry, argument, .. } in launches {
            let entry = entry.into_string().unwrap();
            let parameter = format!(" {entry}_param_0[{}]", size_of_val(&argument[..]));
            if launched.insert(entry) {
                let ptx = ptx.to_str().unwrap();
                assert!(ptx.contains(&parameter), "the PTX lacks{parameter}");
                compiled.extend(entries_in(ptx).map(String::from));
            }
        }
    }
    assert_eq!(launched, compiled);
    assert_eq!(launched.len(), 30);
    assert!(early_starts >= 5, "{early_starts}");
}
