// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The guests' kernel has what ordinary programs and containers assume.

use anyhow::Result;
use cnuas_tests::Lab;

use crate::checks::shows;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, programs_find_numa_fuse_and_the_configuration);
    suite.add(Setup::Plain, containers_get_users_and_a_memory_limit);
    suite.add(Setup::Plain, each_virtual_netdev_can_be_made);
    suite.add(Setup::Plain, ftrace_and_kprobes_see_the_kernel);
}

fn programs_find_numa_fuse_and_the_configuration(lab: &Lab) -> Result<()> {
    let found = lab.a().run(
        r#"set -e
        head -n 1 /sys/devices/system/node/node0/meminfo
        : <>/dev/fuse
        zcat /proc/config.gz | cmp - "/boot/config-$(uname -r)"
        grep -e DMABUF_MOVE_NOTIFY -e PCI_P2PDMA /boot/config-*"#,
    )?;
    shows(
        &found,
        &["Node 0 MemTotal:", "DMABUF_MOVE_NOTIFY=y", "PCI_P2PDMA=y"],
    )
}

fn containers_get_users_and_a_memory_limit(lab: &Lab) -> Result<()> {
    let found = lab.a().run(
        r#"set -e
        echo "user $(setpriv --reuid=65534 --regid=65534 --clear-groups unshare --map-user=7 id -u)"
        cd /sys/fs/cgroup
        echo +memory >cgroup.subtree_control
        mkdir box
        echo 8M >box/memory.max
        sh -c 'echo $$ >box/cgroup.procs; cat /usr/lib/x86_64-linux-gnu/*.so.* >/dev/null'
        [ "$(cat box/memory.peak)" -gt 0 ] && [ "$(cat box/memory.peak)" -le 8388608 ] && echo limited
        rmdir box
        echo -memory >cgroup.subtree_control"#,
    )?;
    shows(&found, &["user 7", "limited"])
}

fn each_virtual_netdev_can_be_made(lab: &Lab) -> Result<()> {
    let links = lab.a().run(
        "set -e
        modprobe bonding max_bonds=0
        modprobe dummy numdummies=0
        unshare --net sh -ec '
            for kind in bridge bond dummy; do ip link add my-$kind type $kind; done
            ip link add link my-dummy type macvlan
            ip link add link my-bridge type ipvlan
            ip link add type vxlan id 7 dstport 4789
            ip tuntap add mode tun
            ip -details link'",
    )?;
    let kinds = [
        "bridge forward_delay",
        "bond mode",
        "dummy ",
        "macvlan mode",
        "ipvlan mode",
    ];
    shows(&links, &kinds)?;
    shows(&links, &["vxlan id 7", "tun type tun"])
}

fn ftrace_and_kprobes_see_the_kernel(lab: &Lab) -> Result<()> {
    let trace = lab.a().run(
        "set -e
        cd /sys/kernel/tracing
        echo ib_uverbs_open >set_ftrace_filter
        echo function >current_tracer
        echo 'p:closing ib_uverbs_close' >kprobe_events
        echo 1 >events/kprobes/closing/enable
        ibv_devinfo >/dev/null
        cat trace
        echo 0 >events/kprobes/closing/enable
        echo nop >current_tracer
        : >kprobe_events >set_ftrace_filter",
    )?;
    shows(&trace, &["ib_uverbs_open <-", "closing: (ib_uverbs_close"])
}
