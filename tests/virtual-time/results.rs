// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The folder of results, sweeps, captures and limits.

use cnuas_tests::checks::shows;

use crate::simulator::Simulator;

#[test]
fn the_same_file_and_seed_give_the_same_bytes_on_any_number_of_cores() {
    let simulator = Simulator::of_example("failing-spine");
    let run = "cnuas sim run lab.toml --set workload.duration=3ms --capture host1";
    let one_core = "taskset -c $(taskset -cp $$ | sed 's/.*[ ,-]//')";
    simulator.shell(&format!(
        "{run} -o all && {one_core} {run} -o one && {run} -o other --seed 1"
    ));
    simulator.shell(
        "test -s all/leaf1.pcapng && diff -r all one && ! cmp -s all/flows.csv other/flows.csv",
    );
}

#[test]
fn the_runs_of_a_sweep_keep_their_results_apart() {
    let simulator = Simulator::of_example("ecmp");
    simulator.shell(
        "echo 1KiB 2KiB 3KiB | xargs -n 1 -P 3 sh -c 'cnuas sim run lab.toml \
         --set workload.size=$0'",
    );
    let sizes = simulator
        .shell("for run in lab-results/*; do sed -n 2p $run/flows.csv | cut -d, -f4; done");
    assert_eq!(sizes, "1024\n2048\n3072\n");
    let files = "drops.svg fct.svg flows.csv flows.json graph.json marks.svg pauses.svg ports.csv \
     ports.json queues.svg rates.svg summary.json";
    shows(
        &simulator.shell("ls lab-results/workload.size=1KiB"),
        &[files],
    )
    .unwrap();
}

#[test]
fn tshark_reads_a_routed_write_from_the_captures() {
    let simulator = Simulator::of_example("ecmp");
    let results = simulator.run(
        "--capture --set workload.from=left1 --set workload.to=right1 --set workload.size=8KiB",
    );
    let fields = "-T fields -e frame.len -e ip.ttl -e ip.checksum.status -e infiniband.bth.opcode";
    let read = |switch| {
        simulator.shell(&format!(
            "tshark -r out/{switch}.pcapng -o ip.check_checksum:TRUE {fields} | sort"
        ))
    };
    // Each packet enters the spine and leaves it. A checksum's status of 1 is good.
    let expected = "4158 62 1 9 4158 63 1 9 4170 62 1 6 4170 63 1 6";
    shows(&read(results.paths()[0][1]), &[expected]).unwrap();
}

#[test]
fn a_file_past_a_limit_is_refused_before_anything_is_written() {
    let all_to_all = "workload = [{ pattern = 'all-to-all' }]";
    for (text, cause) in [
        (
            format!("switch = [{{ name = 's[1-1025]' }}]\n{all_to_all}"),
            "at most 1024 switches",
        ),
        ("host = [{ name = 'h[1-999999999]' }]".into(), "4096"),
        (
            "host = [{ name = 'h[1-4000]', adapters = 2 }]".into(),
            "at most 4096 adapters",
        ),
        (
            "host = [{}]\nswitch = [{ name = 'a[1-200]' }, { name = 'b[1-200]' }]\nuplink \
             = [{ between = ['a[1-200]', 'b[1-200]'] }]"
                .into(),
            "at most 16384 cables",
        ),
        (
            "host = [{}, {}]\nworkload = [{ pattern = 'random', size = 1, duration = '1s' }]"
                .into(),
            "the limit is 2097152",
        ),
        (format!("#{}", " ".repeat(1 << 20)), "over 1024 KiB"),
        (
            format!(
                "link = 'ib'\nhost = [{{}}, {{}}]\n{all_to_all}\nswitch = \
                 [{{ name = 's[1-40]', ports = 250 }}]\nuplink = [{{ between = ['s1', 's[2-40]'] }}]"
            ),
            "at most 8192 ports",
        ),
        ("host = [{}, {}]".into(), "has no [[workload]]"),
    ] {
        let simulator = Simulator::of(&text);
        simulator
            .attempt("cnuas sim run lab.toml")
            .complained_of(cause)
            .unwrap();
        assert_eq!(simulator.shell("ls"), "lab.toml\n");
    }
}

#[test]
fn an_interrupted_run_leaves_no_process_and_keeps_earlier_results() {
    let simulator = Simulator::of_example("dcqcn");
    let earlier = simulator.run("--set workload.duration=1ms").summary;
    let script = "cnuas sim run lab.toml -o out --set workload.duration=1000s & command=$!
        until child=$(cat /proc/$command/task/*/children) && [ -n \"$child\" ]; do sleep 0.01; done
        kill $command; wait $command; ! kill -0 $child && cat out/summary.json";
    assert_eq!(
        simulator
            .shell(script)
            .parse::<serde_json::Value>()
            .unwrap(),
        earlier
    );
}
