// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The `cnuas` command on a running lab.

use std::fs;

use anyhow::{ensure, Result};
use cnuas_tests::{checkout, Host, Lab, Listens, Process};
use serde_json::json;

use crate::checks::{growth, row_like, shows, switch_port};
use crate::suite::{Setup, Suite};
use crate::verbs;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, exec_keeps_arguments_intact);
    suite.add(Setup::Plain, exec_passes_streams_byte_for_byte);
    suite.add(Setup::Plain, exec_passes_the_status);
    suite.add(
        Setup::Plain,
        exec_runs_several_at_once_and_ends_with_its_caller,
    );
    suite.add(Setup::Plain, exec_gives_a_logins_environment);
    suite.add(Setup::Plain, exec_takes_variables_a_folder_and_all_guests);
    suite.add(Setup::Plain, exec_clears_256_killed_commands);
    suite.add(Setup::Plain, cp_carries_a_tree_in_across_and_out);
    suite.add(Setup::Plain, cp_names_what_failed_and_keeps_the_old_file);
    suite.add(Setup::Plain, the_agent_serves_nobody_in_the_guest);
    suite.add(
        Setup::Plain,
        a_guest_sets_no_fault_unless_its_lab_allows_that,
    );
    suite.add(Setup::Plain, the_log_of_sshd_is_bounded);
    suite.add(Setup::Plain, shell_gives_a_terminal);
    suite.add(Setup::Plain, console_shows_the_serial_log);
    suite.add(Setup::Plain, lab_and_vm_list);
    suite.add(Setup::Plain, switch_ports_count_rdma_traffic);
    suite.add(Setup::Plain, switch_fdb_has_learned_the_guests);
    suite.add(Setup::Plain, switch_qps_say_why_a_request_failed);
    suite.add(Setup::Plain, switch_top_draws_until_it_is_quit);
    suite.add_alone(system_health_is_good);
    suite.add(Setup::Plain, system_lists_its_parts_and_their_versions);
    suite.add(Setup::Plain, mistakes_are_named_and_harm_nothing);
    suite.add(Setup::Plain, guests_reach_each_other_by_ssh);
    suite.add(Setup::Plain, guests_have_no_route_out);
}

fn exec_keeps_arguments_intact(lab: &Lab) -> Result<()> {
    let arguments = [
        "",
        " two  words ",
        "it's",
        "\"",
        "\\",
        "$HOME",
        "`id`",
        "$(id)",
        "*",
        "~",
        "a;b|c&d>e",
        "line\nbreak",
        "\t",
        "#",
        "!",
        "--json",
        "--",
        "-n",
        "grüße 世界",
    ];
    let mut command = lab.a().exec(&["printf", "[%s]"]);
    let printed = Process::start(command.args(arguments))?.succeed()?;
    ensure!(printed == format!("[{}]", arguments.join("][")));
    Ok(())
}

fn exec_passes_streams_byte_for_byte(lab: &Lab) -> Result<()> {
    // Every byte value, and then the sequence that would make an interactive ssh disconnect.
    let mut input: Vec<u8> = (0..=255).cycle().take(1_000_003).collect();
    input.extend(b"\n~.\r\n");
    let mut copy = lab.a().exec(&["sh", "-c", "cat; printf 'no line end' >&2"]);
    let output = Process::start_with_input(&mut copy, input.clone())?.finish()?;
    ensure!(output.exited_with(0)?.stdout == input, "the data changed");
    ensure!(output.stderr == b"no line end", "{output}");
    Ok(())
}

fn exec_passes_the_status(lab: &Lab) -> Result<()> {
    for (script, code) in [
        ("exit 1", 1),
        ("exit 42", 42),
        ("kill -TERM $$", 143),
        ("sleep 86400 & kill 0", 143),
        ("sleep 86400 & trap '' TERM; kill 0; exit 3", 3),
    ] {
        let output = lab.b().attempt(script)?;
        ensure!(output.exited_with(code)?.stderr.is_empty(), "{output}");
    }
    let output = lab.host().attempt("vm exec vm-b -- no-such-program")?;
    output.exited_with(127)?.complained_of("no-such-program")?;
    let output = lab.host().attempt("vm exec vm-b -- /etc/passwd")?;
    output
        .exited_with(126)?
        .complained_of("Permission denied")?;
    Ok(())
}

fn exec_runs_several_at_once_and_ends_with_its_caller(lab: &Lab) -> Result<()> {
    let start = |_| lab.a().start("echo started; sleep 86400; exit");
    let mut sleepers = (0..4).map(start).collect::<Result<Vec<_>>>()?;
    for sleeper in &mut sleepers {
        sleeper.wait_for("started")?;
    }
    let count = "$(pgrep --count --exact --full 'sleep 86400')";
    lab.a().wait_until(&format!("[ {count} = 4 ]"))?;
    drop(sleepers);
    lab.a().wait_until(&format!("[ {count} = 0 ]"))
}

fn exec_gives_a_logins_environment(lab: &Lab) -> Result<()> {
    let a = lab.a();
    a.run("cp /etc/environment /tmp/environment; echo 'ADDED=\"a b\"' >>/etc/environment")?;
    let printed = a.run(
        "mv /tmp/environment /etc/environment
         echo $ADDED, $USER $HOME $(pwd) $SHELL $LANG $PATH, $(umask) $(ulimit -l) $(ulimit -n) $(ulimit -Hn)
         grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd",
    )?;
    let expected = "a b, root /root /root /bin/bash C.UTF-8 \
        /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin, 0022 unlimited 1024 524288\n\
        SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n0\n1\n2\n3\n";
    ensure!(printed == expected, "{printed}");
    Ok(())
}

fn exec_takes_variables_a_folder_and_all_guests(lab: &Lab) -> Result<()> {
    let mut command = lab.host().cnuas("vm exec --all -e A=b -w ../tmp -- sh -c");
    let printed = Process::start(command.arg("echo $A $(pwd) $(uname -n)"))?.succeed()?;
    shows(&printed, &["vm-a: b /tmp vm-a", "vm-b: b /tmp vm-b"])?;
    let output = lab.host().attempt("vm exec -w /no/such vm-a -- true")?;
    output
        .exited_with(126)?
        .complained_of("cannot enter /no/such")?;
    Ok(())
}

fn exec_clears_256_killed_commands(lab: &Lab) -> Result<()> {
    let start = |_| lab.a().start("echo started; exec sleep 86400");
    let mut sleepers = (0..256).map(start).collect::<Result<Vec<_>>>()?;
    for sleeper in &mut sleepers {
        sleeper.wait_for("started")?;
    }
    lab.a()
        .attempt("true")?
        .exited_with(255)?
        .complained_of("256 commands")?;
    drop(sleepers);
    // `ps` also lists zombies, so this waits until the commands are reaped too. The wait's own
    // `sleep 0.03` is left out.
    lab.a()
        .wait_until("[ $(ps -C sleep -o args= | grep -cv 0.03) = 0 ]")
}

fn cp_carries_a_tree_in_across_and_out(lab: &Lab) -> Result<()> {
    let folder = lab.host().scratch("cp-tree")?;
    let on_host = |script| {
        let mut shell = lab.host().command("sh");
        shell
            .env("CNUAS", checkout("build/bin/cnuas"))
            .current_dir(&folder);
        Process::start(shell.args(["-ec", script]))?.succeed()
    };
    on_host(
        r#"mkdir -p tree/empty; head -c 1000003 /dev/urandom >'tree/a b'; chmod 751 'tree/a b'
        ln -s 'a b' tree/link; touch -d 2001-02-03 tree/empty
        "$CNUAS" vm cp tree vm-a:
        "$CNUAS" vm cp vm-a:/root/tree vm-b:/tmp/copied
        "$CNUAS" vm exec vm-b -- mknod /tmp/copied/device c 1 3
        "$CNUAS" vm cp vm-b:/tmp/copied back 2>warning
        "$CNUAS" vm cp vm-b:/proc/sys/kernel/hostname vm-b:/etc/os-release ."#,
    )?;
    lab.host()
        .run("vm exec --all -- rm -rf /root/tree /tmp/copied")?;
    let printed = on_host(
        "list() { find $1 -mindepth 1 -printf '%P %y %m %T@ %l\n' | sort; }
        diff -r tree back; list tree >listed; list back | diff listed -; cat warning hostname os-release",
    )?;
    shows(
        &printed,
        &[
            "warning: vm-b: \"/tmp/copied/device\"",
            "left out vm-b",
            "Debian",
        ],
    )
}

fn cp_names_what_failed_and_keeps_the_old_file(lab: &Lab) -> Result<()> {
    let folder = lab.host().scratch("cp-failure")?;
    fs::write(folder.join("large"), vec![1; 4 << 20])?;
    lab.a()
        .run("mount -t tmpfs -o size=64k small /mnt; echo old >/mnt/large")?;
    for (words, complaint) in [
        (
            "vm cp large vm-a:/mnt",
            "vm-a: cannot write \"/mnt/large\": No space",
        ),
        (
            "vm cp none vm-a:/mnt/large",
            "cannot read \"none\": No such file",
        ),
        ("vm cp vm-a:/none large", "vm-a: cannot read \"/none\""),
        (
            "vm cp vm-b:/none vm-a:/mnt/large",
            "vm-b: cannot read \"/none\"",
        ),
        ("vm cp vm-b:/bin/bash vm-a:/mnt/large", "vm-a: cannot write"),
    ] {
        let output = Process::start(lab.host().cnuas(words).current_dir(&folder))?.finish()?;
        output.exited_with(1)?.complained_of(complaint)?;
    }
    let left = lab.a().run("ls -A /mnt; cat /mnt/large; umount /mnt")?;
    ensure!(left == "large\nold\n", "{left}");
    ensure!(fs::metadata(folder.join("large"))?.len() == 4 << 20);
    Ok(())
}

/// An unprivileged user in the guest sends the agent a valid ping. The agent must close the
/// connection without an answer.
fn the_agent_serves_nobody_in_the_guest(lab: &Lab) -> Result<()> {
    let script = r#"trap '' PIPE; exec 3<>/dev/tcp/10.0.2.15/23 && echo connected
        printf '\0\0\0\0\0\0\0\0\0\0\0\0p' >&3; head -c 13 <&3 | wc -c"#;
    let nobody = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    let mut command = lab.a().exec(&nobody);
    let printed = Process::start(command.args(["bash", "-c", script]))?.succeed()?;
    ensure!(printed == "connected\n0\n", "{printed}");
    let reboot = Process::start(lab.a().exec(&nobody).arg("reboot"))?.finish()?;
    reboot.exited_with(1)?.complained_of("only root").map(drop)
}

fn a_guest_sets_no_fault_unless_its_lab_allows_that(lab: &Lab) -> Result<()> {
    let output = lab.a().attempt("cnuas switch fault vm-b --down")?;
    output
        .exited_with(1)?
        .complained_of("guest_faults = true")?;
    shows(&lab.host().run("switch fault vm-b")?, &["1 up"])
}

fn the_log_of_sshd_is_bounded(lab: &Lab) -> Result<()> {
    lab.a()
        .run("head -c 256K /dev/zero >/var/log/sshd.log; ssh vm-a true")?;
    lab.a().wait_until("grep Accepted /var/log/sshd.log")?;
    let older_part = lab.a().run("stat -c %s /var/log/sshd.log.1")?;
    ensure!(older_part == "262144\n", "{older_part}");
    Ok(())
}

fn shell_gives_a_terminal(lab: &Lab) -> Result<()> {
    let mut terminal = lab.host().command("script");
    terminal.env("CNUAS", checkout("build/bin/cnuas"));
    terminal.args([
        "-qec",
        "stty rows 31 cols 97; TERM=vt100 \"$CNUAS\" vm shell vm-b",
        "/dev/null",
    ]);
    let typed = b"echo \"$(whoami) on $(tty | tr -d 0-9) of $(uname -n), $TERM $(stty size </dev/tty)\"; exit 5\n";
    let output = Process::start_with_input(&mut terminal, typed.to_vec())?.finish()?;
    shows(
        &output.exited_with(5)?.text(),
        &["root on /dev/pts/ of vm-b, vt100 31 97"],
    )
}

fn console_shows_the_serial_log(lab: &Lab) -> Result<()> {
    let mut follower = Process::start(&mut lab.host().cnuas("vm console --follow vm-b"))?;
    lab.b().run("echo a word on the console >/dev/console")?;
    follower.wait_for("a word on the console")?;
    shows(
        &lab.host().run("vm console vm-b")?,
        &["a word on the console"],
    )?;
    ensure!(!lab.host().run("vm console vm-a")?.contains("a word"));
    Ok(())
}

fn lab_and_vm_list(lab: &Lab) -> Result<()> {
    let host = lab.host();
    let running = json!({ "name": Host::LAB, "state": "running", "guests": 2, "guests_up": 2 });
    row_like(&host.list("lab list")?, &running)?;
    shows(&host.run("lab list")?, &["test running 2 of 2"])?;

    let (rows, table) = (host.list("vm list")?, host.run("vm list")?);
    ensure!(rows.len() == 2);
    for (port, guest) in lab.guests().enumerate() {
        let (name, address, mac) = (guest.name(), guest.ipv4(), guest.mac());
        shows(&table, &[&format!("{name} up {port} {address} {mac}")])?;
        let row = json!({ "name": name, "state": "up", "port": port, "address": address });
        row_like(&rows, &row)?;
    }
    Ok(())
}

fn switch_ports_count_rdma_traffic(lab: &Lab) -> Result<()> {
    /// The bytes that the scenario sends and writes. It reads half as many.
    const BYTES: u64 = 2 * (7u64.pow(8) - 1) / 6;
    let ports = || Ok::<_, anyhow::Error>(json!([switch_port(lab, 0)?, switch_port(lab, 1)?]));

    let before = ports()?;
    verbs::across("traffic", lab)?;
    let after = ports()?;
    ensure!(growth(&before, &after, "/0/counters/rx_bytes")? > BYTES);
    ensure!(growth(&before, &after, "/1/counters/tx_bytes")? > BYTES);
    ensure!(growth(&before, &after, "/0/counters/tx_bytes")? > BYTES / 2);

    let rows = lab.host().list("switch ports")?;
    ensure!(rows.len() == 10);
    row_like(
        &rows,
        &json!({ "port": 1, "link": "up", "mac": lab.b().mac() }),
    )?;
    row_like(&rows, &json!({ "port": 2, "link": "down" }))?;
    let line = format!("0 host STRICT_ETH nic up {}", lab.a().mac());
    shows(&lab.host().run("switch ports")?, &[&line])
}

fn switch_fdb_has_learned_the_guests(lab: &Lab) -> Result<()> {
    lab.a().run("ping -c 1 vm-b")?;
    let (rows, table) = (
        lab.host().list("switch fdb")?,
        lab.host().run("switch fdb")?,
    );
    for (port, guest) in lab.guests().enumerate() {
        row_like(&rows, &json!({ "mac": guest.mac(), "port": port }))?;
        shows(&table, &[&format!("{} 0 {port}", guest.mac())])?;
    }
    Ok(())
}

/// `switch qps` must still give the cause after both programs have exited, since a user asks only
/// then.
fn switch_qps_say_why_a_request_failed(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    let pingpong = format!("ibv_rc_pingpong -g {}", a.gid_index("cnuas0", &a.ipv4())?);
    let server = b.serve(Listens::Tcp(18515), &format!("{pingpong} -s 64"))?;
    let outcome = server.with_client(a, &format!("{pingpong} -s 777 vm-b"));
    ensure!(outcome.is_err(), "777 bytes fitted into 64");
    shows(&lab.host().run("switch qps vm-a")?, &["invalid request"])?;
    shows(
        &lab.host().run("switch qps vm-b")?,
        &["longer than the 64 bytes"],
    )
}

fn switch_top_draws_until_it_is_quit(lab: &Lab) -> Result<()> {
    let mut terminal = lab.host().command("script");
    terminal.env("CNUAS", checkout("build/bin/cnuas"));
    terminal.args([
        "-qec",
        "stty rows 24 cols 80; \"$CNUAS\" switch top",
        "/dev/null",
    ]);
    let screen = Process::start_with_input(&mut terminal, b"q\n".to_vec())?.succeed()?;
    let back_to_the_main_screen = "\x1b[?1049l";
    shows(&screen, &["PAUSES", "vm-b", back_to_the_main_screen])
}

fn system_lists_its_parts_and_their_versions(lab: &Lab) -> Result<()> {
    let guid = lab.b().run("cat /sys/class/infiniband/cnuas0/node_guid")?;
    let guid = format!("0x{}", guid.trim().replace(':', ""));
    let adapter = json!({ "name": "vm-b", "port": 1, "guid": guid, "state": "active" });
    row_like(&lab.host().list("system inventory")?, &adapter)?;

    let versions = lab.host().list("system versions")?;
    ensure!(
        versions.iter().all(|row| row["version"].is_string()),
        "{versions:?}"
    );
    let kernel = json!({ "part": "guest kernel", "version": lab.a().run("uname -r")?.trim() });
    row_like(&versions, &kernel).map(drop)
}

/// Needs a lab of its own. `system health` reads the consoles, which keep the warnings that earlier
/// tests have excused.
fn system_health_is_good() -> Result<()> {
    Setup::Plain.boot()?.watch(check_health)
}

fn check_health(lab: &Lab) -> Result<()> {
    let rows = lab.host().list("system health")?;
    for subject in [
        "installation",
        "lab test",
        "lab test, vm-a",
        "lab test, vm-b",
    ] {
        row_like(&rows, &json!({ "subject": subject, "ok": true }))?;
    }
    shows(&lab.host().run("system health")?, &["lab test, vm-b ok up"])
}

fn mistakes_are_named_and_harm_nothing(lab: &Lab) -> Result<()> {
    for (words, code, complaint) in [
        ("lab up", 1, "lab test exists"),
        ("lab run -- true", 1, "lab test exists"),
        ("vm up vm-a", 1, "vm-a is already running"),
        ("vm exec vm-c -- true", 1, "no guest vm-c"),
        ("--lab other vm list", 1, "other"),
        ("vm exec vm-a", 2, "COMMAND"),
        ("lab up --nodes 9", 2, "--nodes"),
    ] {
        let output = lab.host().attempt(words)?;
        output.exited_with(code)?.complained_of(complaint)?;
    }
    lab.host().run("--lab other lab down")?;
    lab.a().run("ping -c 1 vm-b").map(drop)
}

fn guests_reach_each_other_by_ssh(lab: &Lab) -> Result<()> {
    let output = lab
        .a()
        .attempt("ssh vm-b 'uname -n; ulimit -l; echo $SSH_CLIENT'")?;
    ensure!(output.stderr.is_empty(), "a complaint from {output}");
    shows(
        &output.exited_with(0)?.text(),
        &["vm-b unlimited 192.0.2.1"],
    )?;
    // An ssh session must already have all of /etc/environment, so sourcing it changes nothing.
    let is_complete = r#"[ "$(env | sort)" = "$(set -a; . /etc/environment; env | sort)" ]"#;
    let mut command = lab.a().exec(&["ssh", "vm-b", is_complete, "&& echo $LANG"]);
    ensure!(Process::start(&mut command)?.succeed()? == "C.UTF-8\n");
    Ok(())
}

/// Only asks the routing tables, and sends no packet.
fn guests_have_no_route_out(lab: &Lab) -> Result<()> {
    for address in ["203.0.113.1", "2001:db8:ffff::1"] {
        let output = lab.a().attempt(&format!("ip route get {address}"))?;
        output.complained_of("Network is unreachable")?;
    }
    Ok(())
}
