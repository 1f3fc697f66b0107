// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What init gives the guests on a user's own root: `ssh`, and `cnuas` for faults.

use anyhow::{ensure, Result};
use cnuas_tests::{checkout, Lab, Process};

use crate::checks::shows;
use crate::suite::{Setup, Suite};

const OWN_ROOT: Setup = Setup::With(2, &["--root", "host", "--guest-faults"]);
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

pub fn add(suite: &mut Suite) {
    suite.add(OWN_ROOT, ssh_carries_the_streams_and_the_status);
    suite.add(OWN_ROOT, ssh_is_ours_however_it_is_found);
    suite.add(OWN_ROOT, ssh_leaves_daemons_running);
    suite.add(OWN_ROOT, only_root_reaches_a_peer_or_the_host);
    suite.add(OWN_ROOT, a_guest_pulls_its_own_cable_and_plugs_it_in_again);
}

fn ssh_carries_the_streams_and_the_status(lab: &Lab) -> Result<()> {
    let input: Vec<u8> = (0..=255).cycle().take(1_000_003).collect();
    let words = [
        "ssh",
        "-xTq",
        "-oBatchMode=yes",
        "root@vm-b",
        "cat;",
        "uname -n >&2; exit 7",
    ];
    let output = Process::start_with_input(&mut lab.a().exec(&words), input.clone())?.finish()?;
    ensure!(output.exited_with(7)?.stdout == input, "the data changed");
    ensure!(output.stderr == b"vm-b\n", "{output}");

    let login = r#"echo "$(pwd) $HOME $PATH""#;
    let through_ssh = lab
        .a()
        .run(&format!("HOME=/other ssh 2001:db8::2 '{login}'"))?;
    ensure!(through_ssh == lab.b().run(login)?, "{through_ssh}");
    let printed = lab
        .a()
        .run("echo unread | { ssh -n vm-b cat; cat; }; ssh -tt vm-b tty")?;
    shows(&printed, &["unread /dev/pts/"])?;
    let output = lab.a().attempt("ssh vm-c true")?;
    output.exited_with(255)?.complained_of("vm-c").map(drop)
}

fn ssh_is_ours_however_it_is_found(lab: &Lab) -> Result<()> {
    lab.a()
        .run("mkdir /tmp/bin; ln -s /bin/false /tmp/bin/ssh")?;
    let words =
        "vm exec -e PATH=/tmp/bin:/usr/bin:/bin vm-a -- ssh vm-b /usr/bin/ssh vm-a rm -rv /tmp/bin";
    shows(&lab.host().run(words)?, &["/tmp/bin/ssh"])
}

fn ssh_leaves_daemons_running(lab: &Lab) -> Result<()> {
    // Each daemon waits for a file that is made only after its `ssh` has gone.
    let daemon = |name| format!("(until [ -e /tmp/go ]; do sleep 0.1; done; touch /tmp/{name})");
    let (a, b) = (lab.a(), lab.b());
    a.run(&format!(
        "ssh vm-b '{} >/dev/null 2>&1 &'",
        daemon("redirected")
    ))?;
    a.run(&format!(
        "ssh -f vm-b '{}; echo done' >/tmp/late 2>&1",
        daemon("background")
    ))?;
    let mut killed = a.start(&format!(
        "echo $$ >/tmp/pid; exec ssh vm-b '{} & echo started'",
        daemon("attached")
    ))?;
    killed.wait_for("started")?;
    drop(killed);
    a.wait_until("[ ! -e /proc/$(cat /tmp/pid) ]")?;

    b.run("touch /tmp/go")?;
    b.wait_until("[ -e /tmp/redirected -a -e /tmp/background -a -e /tmp/attached ]")?;
    a.wait_until("grep done /tmp/late")?;
    a.run("rm /tmp/late /tmp/pid; ssh vm-b 'cd /tmp; rm go redirected background attached'")
        .map(drop)
}

fn only_root_reaches_a_peer_or_the_host(lab: &Lab) -> Result<()> {
    for user in [AS_NOBODY, &format!("{AS_NOBODY} unshare --map-root-user")] {
        for (command, status) in [
            ("ssh vm-b true", 255),
            ("cnuas switch fault vm-b --down", 1),
        ] {
            let output = lab.a().attempt(&format!("cd /; {user} {command}"))?;
            output.exited_with(status)?.complained_of("only root")?;
        }
    }
    // Pings in place of the key must get no answer, whichever of the agent's addresses they go to.
    let script = r#"trap "" PIPE; for host in vm-b vm-a 10.0.2.15; do
        exec 3<>/dev/tcp/$host/23; printf "\0\0\0\0\0\0\0\0\0\0\0\0p%.0s" {1..100} >&3
        head -c 1 <&3 | wc -c; done"#;
    let printed = lab
        .a()
        .run(&format!("cd /; {AS_NOBODY} bash -c '{script}'"))?;
    ensure!(printed == "0\n0\n0\n", "{printed}");
    Ok(())
}

fn a_guest_pulls_its_own_cable_and_plugs_it_in_again(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let shown = a.run("cnuas switch fault vm-a --down; cnuas switch fault vm-a")?;
    shows(&shown, &["0 down"])?;
    ensure!(shown == lab.host().run("switch fault vm-a")?, "{shown}");
    a.wait_for_port("state", "DOWN")?;
    let output = a.attempt("ssh -o ConnectTimeout=1 vm-b true")?;
    output
        .exited_with(255)?
        .complained_of("cannot reach vm-b")?;

    // The host's own command must pass the request on.
    let mut command = a.exec(&[]);
    command
        .arg(checkout("build/bin/cnuas"))
        .args(["switch", "fault", "vm-a", "--clear"]);
    Process::start(&mut command)?.succeed()?;
    a.wait_until("ssh vm-b true")?;
    a.attempt("cnuas lab down")?
        .exited_with(2)?
        .complained_of("only `switch fault`")?;
    Ok(())
}
