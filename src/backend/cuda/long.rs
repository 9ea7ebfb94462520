//! Long spans: launches `kernels/long_*.cu`. A step of a factorisation covers all jobs, so its grid
//! is that of the largest, and a block with nothing to do returns at once.

use bytemuck::{Pod, Zeroable};

use super::operand::WARP;
use super::runtime::{Buffer, Launch, Ptr};
use super::{Batch, Cuda};
use crate::backend::{ALIGN, Jobs, LongSpans, Matrices, Measures, NODES, States};
use crate::error::Result;
use crate::plan::long::{Member, Problem, TILE};

/// The warps in a block of the kernels that give each warp a tile.
const SQUARE_WARPS: usize = 4;
const REFLECTOR_WARPS: usize = 16;
const WEIGHT_WARPS: usize = 8;
/// The bytes of `Staged` in `tile.cuh`, and of `ReflectorScratch` in `long_band.cu`.
const STAGED: usize = (TILE * (TILE + 2) + 8) * size_of::<f64>();
const REFLECTOR_SCRATCH: usize = (2 * REFLECTOR_WARPS + 2 + TILE) * TILE * size_of::<f64>();

/// [`Jobs`] as every kernel takes them. The arrays start at the first job's part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct JobsArgument {
    problems: Ptr<Problem>,
    members: Ptr<Member>,
    rows: Ptr<u32>,
    norms: Ptr<f64>,
    matrices: Ptr<f64>,
    problem_count: u64,
    rows_len: u64,
    layer_len: u64,
    spans: u64,
    ridge: f64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StatesArgument {
    values: Ptr<f32>,
    pitch: u64,
}

/// Starts launches on one statistic's matrices.
struct Launcher<'a> {
    cuda: &'a Cuda,
    problems: &'a [Problem],
    layers: usize,
    argument: JobsArgument,
}

impl<'a> Launcher<'a> {
    /// Checks that the arrays hold every job. Without `matrices`, the kernels must not touch any.
    fn new(
        cuda: &'a Cuda,
        batch: &'a Batch,
        jobs: &Jobs,
        norms: &Buffer<f64>,
        matrices: Option<&Buffer<f64>>,
    ) -> Self {
        let (long, layers) = (&batch.long, jobs.layers.len());
        let layer_len = jobs.layer_len::<Cuda>(batch);
        assert!(layers * long.rows.len() <= norms.capacity());
        assert!(matrices.is_none_or(|matrices| layers * layer_len <= matrices.capacity()));
        let argument = JobsArgument {
            problems: batch.ptr(long.problems).add(jobs.problems.start),
            members: batch.ptr(long.members),
            rows: batch.ptr(long.rows),
            norms: norms.ptr(),
            matrices: matrices.map_or(Ptr::null(), Buffer::ptr),
            problem_count: jobs.problems.len() as u64,
            rows_len: long.rows.len() as u64,
            layer_len: layer_len as u64,
            spans: batch.spans.len() as u64,
            ridge: batch.wanted.ridge,
        };
        Self { cuda, problems: jobs.problems(batch), layers, argument }
    }

    /// Narrows the launcher to one of its layers.
    fn at(mut self, index: usize) -> Self {
        assert!(index < self.layers);
        let JobsArgument { norms, matrices, rows_len, layer_len, .. } = &mut self.argument;
        *norms = norms.add(index * *rows_len as usize);
        *matrices = matrices.add(index * *layer_len as usize);
        Self { layers: 1, ..self }
    }

    fn most(&self, size: impl Fn(&Problem) -> usize) -> usize {
        self.problems.iter().map(size).max().unwrap_or(0)
    }

    /// Starts a launch with `y` × `z` thread blocks for each job.
    fn kernel(&self, name: &'static str, [y, z]: [usize; 2], warps: usize) -> Launch<'a> {
        let grid = [self.layers * self.problems.len(), y, z];
        self.cuda.gpu.kernel(name).grid(grid).block(warps * WARP).arg(self.argument)
    }

    /// Starts a launch with a warp for each tile of a square with this side.
    fn square(&self, name: &'static str, side: usize) -> Launch<'a> {
        self.kernel(name, [side.div_ceil(2); 2], SQUARE_WARPS)
    }
}

/// Where the measures of the jobs' first layer start.
fn first_measures(batch: &Batch, jobs: &Jobs, measures: &Buffer<Measures>) -> Ptr<Measures> {
    assert!(jobs.layers.end * batch.spans.len() <= measures.capacity());
    measures.ptr().add(jobs.layers.start * batch.spans.len())
}

impl LongSpans for Cuda {
    fn matrix_len(problem: &Problem) -> usize {
        problem.tiles() * TILE * TILE
    }

    /// The products of one large matrix fill the device.
    fn least_jobs(&self) -> usize {
        1
    }

    fn long_gram(
        &self,
        batch: &Batch,
        jobs: &Jobs,
        layer: usize,
        states: &States<Self>,
        matrices: &mut Matrices<Self>,
    ) -> Result<()> {
        assert!(states.pitch == batch.dimensions.width.next_multiple_of(ALIGN));
        assert!(batch.rows() * states.pitch <= states.values.capacity());
        matrices.reserve(self, batch, jobs)?;
        let index = layer - jobs.layers.start;
        let on = |array| Launcher::new(self, batch, jobs, &matrices.norms, Some(array)).at(index);
        let hidden = jobs.factorised(batch).then(|| on(&matrices.hidden));
        let entropy = batch.wanted.entropy.then(|| on(&matrices.entropy));
        let Some(first) = hidden.as_ref().or(entropy.as_ref()) else { return Ok(()) };
        let states = StatesArgument { values: states.values.ptr(), pitch: states.pitch as u64 };

        let rows = jobs.rows(batch);
        let norms = (self.gpu.kernel("row_norms"))
            .grid([rows.len() / SQUARE_WARPS, 1, 1])
            .block(SQUARE_WARPS * WARP)
            .arg(first.argument.rows.add(rows.start))
            .arg(states)
            .arg(first.argument.norms.add(rows.start));
        // SAFETY: the list has whole tiles of the plan's rows, and each has a state and a norm.
        unsafe { norms.launch() }?;

        let side = |wide| first.most(|it| if it.is_wide() == wide { it.side() } else { 0 });
        let twins = hidden.as_ref().and(entropy.as_ref());
        let twins = twins.map_or(Ptr::null(), |twins| twins.argument.matrices);
        // SAFETY: the states have the plan's rows, and a launcher's arrays hold its jobs.
        unsafe {
            first.square("gram_narrow", side(false)).arg(states).arg(twins).launch()?;
            for (on, weighted) in [(&hidden, 1i32), (&entropy, 0)] {
                let Some(on) = on else { continue };
                on.square("gram_wide", side(true)).arg(states).arg(weighted).launch()?;
            }
        }
        Ok(())
    }

    fn long_hidden(
        &self,
        batch: &Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Buffer<Measures>,
    ) -> Result<()> {
        let hidden = jobs.factorised(batch).then_some(&matrices.hidden);
        let on = Launcher::new(self, batch, jobs, &matrices.norms, hidden);
        for step in 0..on.most(|it| it.factorised as usize * it.core_tiles()) {
            let below = on.most(|it| it.factorised as usize * it.side()) - step - 1;
            let panel =
                on.kernel("cholesky_panel", [below.div_ceil(SQUARE_WARPS), 1], SQUARE_WARPS);
            // SAFETY: the launcher's arrays hold the jobs that are factorised, and the panel has a
            // staged tile for each warp and one more.
            unsafe {
                panel.shared((SQUARE_WARPS + 1) * STAGED).arg(step as i32).launch()?;
                on.square("cholesky_update", below).arg(step as i32).launch()?;
            }
        }
        let members = on.kernel("member_hidden", [on.most(Problem::border_tiles), 1], 1);
        // SAFETY: as above, and every span has its measures at these layers.
        unsafe { members.shared(STAGED).arg(first_measures(batch, jobs, measures)).launch() }
    }

    fn long_entropy(
        &self,
        batch: &Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Buffer<Measures>,
    ) -> Result<()> {
        let on = Launcher::new(self, batch, jobs, &matrices.norms, Some(&matrices.entropy));
        for step in 0..on.most(Problem::core_tiles).saturating_sub(2) {
            let below = on.most(Problem::side) - step - 1;
            for launch in [
                on.kernel("band_reflectors", [1, 1], REFLECTOR_WARPS).shared(REFLECTOR_SCRATCH),
                on.kernel("band_multiply", [below, 1], SQUARE_WARPS).shared(STAGED),
                on.kernel("band_weights", [1, 1], WEIGHT_WARPS).shared(STAGED),
                on.square("band_update", below),
            ] {
                // SAFETY: the launcher's arrays hold its jobs, and each kernel has the warps and
                // the shared memory that it states.
                unsafe { launch.arg(step as i32).launch() }?;
            }
        }
        let (warps, members) =
            (1 + on.most(Problem::border_tiles), on.most(|it| it.members.len as usize));
        for launch in [
            on.kernel("entropy_nodes", [1, 1], 1),
            on.kernel("shifted_log_dets", [NODES, 1], warps).shared((warps + 1) * STAGED),
            on.kernel("member_entropy", [members, 1], 1).arg(first_measures(batch, jobs, measures)),
        ] {
            // SAFETY: as above, and every span has its measures at these layers.
            unsafe { launch.launch() }?;
        }
        Ok(())
    }
}
