// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! NFS over RDMA: Linux's client in `vm-a`, and its server in `vm-b`.

use anyhow::{ensure, Result};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

/// The script that exports `/srv`.
///
/// nfsdcld lets the server skip its grace period, by telling the kernel that no client has state to
/// reclaim. The kernel waits only a second for that answer, so the script waits until nfsdcld has
/// set up its inotify watch.
const PREPARE_SERVER: &str = "
    modprobe --all nfsd rpcrdma
    mount -t tmpfs srv /srv
    mount -t nfsd nfsd /proc/fs/nfsd
    mount --mkdir -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
    exportfs -o rw,fsid=0,no_root_squash vm-a:/srv
    nfsdcld
    until grep -qs inotify /proc/$(pidof -s nfsdcld)/fdinfo/*; do sleep 0.03; done";

/// Versions 3 and 4 get separate servers. A server that offers NFS 3 runs a lock manager, whose
/// grace period would delay NFS 4 too.
const SERVE_VERSION_3: &str = "pidof rpcbind || rpcbind; rpc.mountd; rpc.nfsd --rdma=20049";
const SERVE_VERSION_4: &str =
    "rpc.mountd --no-nfs-version 3; rpc.nfsd --no-nfs-version 3 --rdma=20049";

/// The script that stops the server. It deletes nfsdcld's records, because an NFS 4.0 client never
/// signs off, and the next server would wait 90 s for the recorded client.
const STOP_SERVER: &str = "
    rpc.nfsd 0
    exportfs -u vm-a:/srv
    kill $(pidof rpc.mountd nfsdcld)
    while pidof rpc.mountd nfsdcld; do sleep 0.03; done
    rm /var/lib/nfs/nfsdcld/*
    umount /srv /proc/fs/nfsd /run/rpc_pipefs";

/// File sizes that fit into one RPC call, that just do not, and that take many calls. The odd sizes
/// need padding.
const SIZES: &str = "1 1001 4096 4097 100003 8M";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Applications, both_ends_see_the_same_bytes);
    suite.add(Setup::Applications, the_other_versions_carry_data_too);
    suite.add(Setup::UNCLEARED_APPLICATIONS, programs_run_from_the_mount);
    suite.add_named(
        Setup::INFINIBAND_APPLICATIONS,
        "nfs::on_infiniband",
        both_ends_see_the_same_bytes,
    );
}

fn with_mount(lab: &Lab, version: &str, test: impl FnOnce() -> Result<()>) -> Result<()> {
    let (serve, source) = match version {
        "3" => (SERVE_VERSION_3, "-o nolock vm-b:/srv"),
        _ => (SERVE_VERSION_4, "vm-b:/"),
    };
    lab.b().run(PREPARE_SERVER)?;
    lab.b().run(serve)?;
    lab.a().run(&format!(
        "modprobe rpcrdma; mount -t nfs -o vers={version},proto=rdma {source} /mnt
         grep ' /mnt .*,vers={version},' /proc/mounts"
    ))?;
    test()?;
    lab.a().run("umount /mnt")?;
    lab.b().run(STOP_SERVER).map(drop)
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    with_mount(lab, "4.0", || {
        let ends = [(lab.a(), "/mnt"), (lab.b(), "/srv")];
        for ([(writer, here), (reader, there)], payload) in [
            (ends, Payload::a_to_b(8 * MIB)),
            ([ends[1], ends[0]], Payload::b_to_a(8 * MIB)),
        ] {
            let folder = writer.name();
            over_rdma(lab, payload, || {
                let written = writer.run(&format!(
                    "mkdir {here}/{folder}; cd {here}/{folder}
                     for size in {SIZES}; do
                         head -c $size /dev/urandom | tee $size | md5sum
                     done"
                ))?;
                let read = reader.run(&format!(
                    "for size in {SIZES}; do md5sum <{there}/{folder}/$size; done"
                ))?;
                ensure!(read == written, "written:\n{written}read:\n{read}");
                Ok(())
            })?;
        }
        Ok(())
    })
}

fn the_other_versions_carry_data_too(lab: &Lab) -> Result<()> {
    ["4.1", "4.2", "3"].into_iter().try_for_each(|version| {
        with_mount(lab, version, || {
            let write = || {
                lab.a()
                    .run("head -c 1M /dev/urandom | tee /mnt/file | md5sum")
            };
            let written = over_rdma(lab, Payload::a_to_b(MIB), write)?;
            let read = lab.b().run("md5sum </srv/file")?;
            ensure!(
                read == written,
                "NFS {version} wrote {written}and left {read}"
            );
            Ok(())
        })
    })
}

/// Runs two programs in turn from the mount, and drops each from the page cache afterwards. The
/// adapter then writes the next program into pages from which QEMU has just translated code.
/// `programs/stamp.c` fails if QEMU runs the stale translation.
fn programs_run_from_the_mount(lab: &Lab) -> Result<()> {
    with_mount(lab, "4.2", || {
        lab.b().run("cp /share/stamp-1 /share/stamp-2 /srv")?;
        let runs = "for n in 1 2 1 2 1 2; do
                        /mnt/stamp-$n
                        dd if=/mnt/stamp-$n iflag=nocache count=0 status=none
                    done";
        let stamps = over_rdma(lab, Payload::b_to_a(6 * 4 * MIB), || lab.a().run(runs))?;
        ensure!(stamps == "stamp 1\nstamp 2\n".repeat(3), "got {stamps}");
        Ok(())
    })
}
