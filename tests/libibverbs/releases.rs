// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The scenarios of `tests/verbs` under each layout of libibverbs.

use anyhow::{ensure, Context, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{built, Lab, Listens, Output};

use crate::install;

const PORT: u16 = 18600;
const PINGPONG_PORT: u16 = 18515;

/// With [`ALONE`], these use each kind of verbs object.
const ACROSS: &[&str] = &["datagram_sizes", "attach_and_detach", "solicited_only"];
const ALONE: &[&str] = &[
    "queries",
    "limit_event",
    "every_operation_reaches_its_queue",
    "domains_join_and_divide",
    "window_of_type_1",
    "reregistration",
    "dma_buf",
    "imported_objects",
    "one_batch_of_every_kind",
    "parent_and_thread_domains",
    "timestamps",
    "clock_rate",
    "resize_with_entries_waiting",
];

pub fn add(suite: &mut Suite) {
    let mut add = |name: &str, launcher: String, library: String| {
        let test = move |lab: &Lab| scenarios(lab, &launcher, &library);
        suite.add_named(Setup::Libibverbs, &format!("releases::{name}"), test);
    };
    add(
        "debian_13",
        "env -i".into(),
        "=> /lib/x86_64-linux-gnu/libibverbs".into(),
    );
    add(
        "debian_12",
        debian("bookworm"),
        "/share/debian-bookworm/".into(),
    );
    add(
        "debian_testing",
        debian("testing"),
        "/share/debian-testing/".into(),
    );
    for release in ["53.0", "57.0", "59.0", "63.1", "64.0", "65.0"] {
        let folder = format!("/share/conda-{release}/lib");
        let launcher = format!("env LD_LIBRARY_PATH={folder}");
        add(&format!("conda_{release}"), launcher, folder);
    }
    suite.add(Setup::Libibverbs, a_conda_prefix_needs_no_step);
    suite.add(Setup::Libibverbs, glibc_2_17_loads_the_provider);
    suite.add(Setup::Libibverbs, a_renamed_copy_is_recognised);
    suite.add(Setup::Libibverbs, an_old_release_is_told_in_one_line);
    suite.add(Setup::Libibverbs, a_future_release_is_told_in_one_line);
}

/// What runs a program on the loader, glibc and libibverbs of a Debian suite.
fn debian(suite: &str) -> String {
    let root = format!("/share/debian-{suite}");
    let folders = format!("{root}/usr/lib/x86_64-linux-gnu:{root}/lib/x86_64-linux-gnu");
    format!("env LD_LIBRARY_PATH={folders} {root}/loader")
}

/// `launcher` runs a program on a libibverbs whose line in a list of libraries holds `library`.
fn scenarios(lab: &Lab, launcher: &str, library: &str) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    for guest in [a, b] {
        install(&built("tests/share/verbs"), guest)?;
    }
    let (env, rest) = launcher.split_at(launcher.find(" LD_").unwrap_or(launcher.len()));
    let loaded = a.run(&format!(
        "{env} LD_TRACE_LOADED_OBJECTS=1 {rest} /tmp/verbs"
    ))?;
    let line = loaded.lines().find(|line| line.contains("libibverbs"));
    shows(line.context("the program has no libibverbs")?, &[library])?;

    let command = |scenario: &str| format!("{launcher} /tmp/verbs {scenario} cnuas0");
    let across = |scenario: &str| {
        let (command, a_address, b_address) = (command(scenario), a.ipv4(), b.ipv4());
        let server = b.serve(Listens::Tcp(PORT), &format!("{command} {b_address} {PORT}"))?;
        let client = format!("{command} {a_address} {PORT} {b_address}");
        server.with_client(a, &client).map(drop)
    };
    over_rdma(lab, Payload::each_way(MIB * 3 / 4), || across("traffic"))?;
    ACROSS.iter().copied().try_for_each(across)?;
    for scenario in ALONE {
        a.run(&format!("{} {}", command(scenario), a.ipv4()))?;
    }

    // Release 44 has no room for `ibv_wr_flush`, so a queue pair that asks for it must be refused.
    let placement = across("flush_and_atomic_write");
    if !library.contains("bookworm") {
        return placement;
    }
    let error = placement.err().context("release 44 has offered a flush")?;
    shows(
        &format!("{error:#}"),
        &["ibv_create_qp_ex", "not supported"],
    )
}

/// Runs `ibv_rc_pingpong`, with `--chk` to check the data, and returns the client's output.
fn pingpong(lab: &Lab, program: &str) -> Result<Output> {
    let (a, b) = (lab.a(), lab.b());
    let command = |gid| format!("{program} --chk --events --size 65536 --iters 32 --gid-idx {gid}");
    let client = command(a.gid_index("cnuas0", &a.ipv4())?) + " vm-b";
    let server = command(b.gid_index("cnuas0", &b.ipv4())?);
    let [client, server] = over_rdma(lab, Payload::each_way(2 * MIB), || {
        let server = b.serve(Listens::Tcp(PINGPONG_PORT), &server)?;
        server.with_client(a, &client)
    })?;
    ensure!(!server.text().contains("invalid data"), "{server}");
    Ok(client)
}

fn a_conda_prefix_needs_no_step(lab: &Lab) -> Result<()> {
    for release in ["53.0", "65.0"] {
        let client = pingpong(lab, &format!("/share/conda-{release}/bin/ibv_rc_pingpong"))?;
        ensure!(client.stderr.is_empty(), "there is a warning in {client}");
    }
    Ok(())
}

fn glibc_2_17_loads_the_provider(lab: &Lab) -> Result<()> {
    let glibc = "/share/glibc-2.17/x86_64-conda-linux-gnu/sysroot/lib64";
    let loader = format!("{glibc}/ld-linux-x86-64.so.2 --library-path {glibc}");
    pingpong(
        lab,
        &format!("{loader} /share/conda-53.0/bin/ibv_rc_pingpong"),
    )
    .map(drop)
}

/// Release 63 has the same private ABI as release 59, and another table of operations.
fn a_renamed_copy_is_recognised(lab: &Lab) -> Result<()> {
    for guest in lab.guests() {
        guest.run(
            "mkdir -p /tmp/renamed; cd /tmp/renamed
             cp /share/conda-63.1/lib/libibverbs.so.1 libibverbs.so.1.15.59.0
             ln -sf libibverbs.so.1.15.59.0 libibverbs.so.1",
        )?;
    }
    let folders = "/tmp/renamed:/share/conda-63.1/lib";
    pingpong(
        lab,
        &format!("env LD_LIBRARY_PATH={folders} ibv_rc_pingpong"),
    )
    .map(drop)
}

fn an_old_release_is_told_in_one_line(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt("/share/conda-28.9/bin/ibv_devices")?;
    is_refusal(&output, "/share/conda-28.9/lib/libibverbs.so.1.8.28.9")
}

/// Stands in for a future release with a copy of release 65 that claims the private ABI 77.
fn a_future_release_is_told_in_one_line(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt(
        "mkdir -p /tmp/future; cd /tmp/future
         sed 's/rdmav65/rdmav77/g; s/verbs_register_driver_65/verbs_register_driver_77/
              s,etc/libibverbs.d,etc/libibverbs.x,' /share/conda-65.0/lib/libibverbs.so.1 >libibverbs.so.1
         LD_LIBRARY_PATH=/tmp/future:/share/conda-65.0/lib ibv_devices",
    )?;
    is_refusal(&output, "/tmp/future/libibverbs.so.1")
}

/// Checks that `ibv_devices` has listed no adapter, and that the provider has said why, once.
fn is_refusal(output: &Output, library: &str) -> Result<()> {
    let said = String::from_utf8_lossy(&output.exited_with(0)?.stderr);
    let ours: Vec<_> = said.lines().filter(|it| it.contains("cnuas")).collect();
    let line = format!(
        "cnuas: CnuasNIC adapters stay hidden: {library} is from none of the rdma-core releases \
         that the provider knows (39 to 65)"
    );
    ensure!(
        ours == [line] && !output.text().contains("cnuas0"),
        "{output}"
    );
    Ok(())
}
