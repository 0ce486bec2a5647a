//! How long the calls that all ranks make together take.

use anyhow::{Result, ensure};
use toroid_rdma::Op;

use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "collectives",
    title: "Collectives",
    method: "One call on all ranks, with a check of its result. The size is that of the whole\n\
             result, rounded up to whole doubles or equal blocks. A barrier has none.",
    by_default: false,
    fewest_ranks: 1,
    scale: Scale::Bytes,
    sizes: "8,128,1K,32K,1M",
    largest: 1 << 28,
    columns: &[
        Column::new("barrier_median_us", "Barrier (us)", 2).drawn_as("barrier"),
        Column::new("allreduce_median_us", "Allreduce (us)", 2).drawn_as("allreduce"),
        Column::new("broadcast_median_us", "Broadcast (us)", 2).drawn_as("broadcast"),
        Column::new("allgather_median_us", "Allgather (us)", 2).drawn_as("allgather"),
        Column::new("alltoall_median_us", "All-to-all (us)", 2).drawn_as("all-to-all"),
    ],
    quantity: "Median time of a call (us)",
    measure,
};

/// Given an input and an output, it makes a collective fill the output with a byte.
type Call<'a> = dyn Fn(&mut [u8], &mut [u8], u8) -> toroid_rdma::Result<()> + 'a;

fn measure(trial: &Trial<'_>, len: usize) -> Result<Vec<f64>> {
    let world = trial.endpoint.world();
    let (size, each) = (world.size(), len.div_ceil(world.size() as usize));
    let barrier = trial.time(|_| Ok(world.barrier()?))?;

    let mut memory = trial.allocate(len.next_multiple_of(8))?;
    let values =
        <[f64] as zerocopy::FromBytes>::mut_from_bytes(memory.get_mut().expect("it is new"))
            .expect("allocations are aligned");
    let allreduce = trial.time(|step| {
        values.fill(step.number as f64);
        world.allreduce(values, Op::Sum)?;
        let sum = step.number as f64 * f64::from(size);
        ensure!(
            values.iter().step_by(8).all(|&value| value == sum),
            "an allreduce gave a wrong sum"
        );
        Ok(())
    })?;

    let (mut input, mut output) =
        (trial.allocate(each * size as usize)?, trial.allocate(each * size as usize)?);
    let (input, output) =
        (input.get_mut().expect("it is new"), output.get_mut().expect("it is new"));
    let mut time = |name: &str, call: &Call<'_>| {
        trial.time(|step| {
            let due = step.number as u8;
            call(input, output, due)?;
            ensure!(output.iter().step_by(64).all(|&byte| byte == due), "{name} gave a wrong byte");
            Ok(())
        })
    };
    let broadcast = time("a broadcast", &|_, output, due| {
        if world.index() == 0 {
            output.fill(due);
        }
        world.broadcast(output, 0)
    })?;
    let allgather = time("an allgather", &|input, output, due| {
        input[..each].fill(due);
        world.allgather_into(&input[..each], output)
    })?;
    let all_to_all = time("an all-to-all", &|input, output, due| {
        input.fill(due);
        world.all_to_all(input, output)
    })?;
    Ok([barrier, allreduce, broadcast, allgather, all_to_all].map(|it| it.median * 1e6).into())
}
