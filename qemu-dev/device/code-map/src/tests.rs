// SPDX-License-Identifier: GPL-2.0-only OR MIT

use super::*;

fn overwrite(map: &Arc<CodeMap>, bytes: Range<u64>) {
    if let Some(write) = map.begin_write(bytes) {
        write.finish();
    }
}

#[test]
fn a_second_mapping_agrees_with_a_plain_array() {
    const SIZE: usize = 70 * 4096 + 100;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (qemu, file) = CodeMap::create(7, SIZE as u64).unwrap();
        let adapter = Arc::new(CodeMap::open(file).unwrap());
        let mut marked = vec![false; SIZE];
        for _ in 0..1000 {
            let start = random.usize(..SIZE);
            let longest = 1 << random.u32(..14);
            let end = SIZE.min(start + random.usize(1..=longest));
            let (bytes, expected) = (start as u64..end as u64, &mut marked[start..end]);
            let found = adapter.contains_code(bytes.clone());
            assert_eq!(found, expected.contains(&true), "seed {seed}: {bytes:?}");
            let is_marking = random.u8(..4) == 0;
            expected.fill(is_marking);
            match is_marking {
                true => qemu.mark(bytes),
                false => overwrite(&adapter, bytes),
            }
        }
    }
}

#[test]
fn a_mark_covers_its_bytes_and_no_neighbour() {
    let map = Arc::new(CodeMap::create(7, 8192).unwrap().0);
    map.mark(4090..4100);
    overwrite(&map, 4092..4098);
    let marked = (0..8192).filter(|&byte| map.contains_code(byte..byte + 1));
    assert_eq!(marked.collect::<Vec<_>>(), [4090, 4091, 4098, 4099]);
    assert!(map.contains_code(8191..8193));
}

#[test]
fn bytes_count_as_code_until_their_write_has_finished() {
    let map = Arc::new(CodeMap::create(7, 8192).unwrap().0);
    map.mark(10..20);
    let write = map.begin_write(0..30).unwrap();
    assert!(map.contains_code(10..11) && !map.contains_code(4096..8192));
    drop(write);
    assert!(map.contains_code(10..11) && !map.contains_code(30..8192));
    overwrite(&map, 0..30);
    assert!(!map.contains_code(0..8192) && map.begin_write(0..30).is_none());
}

#[test]
fn a_file_that_could_fault_is_refused() {
    let on_disk = tempfile::tempfile().unwrap();
    on_disk.set_len(4096).unwrap();
    assert!(CodeMap::open(on_disk).is_err());
    for ram_size in [4097, 1 << 40, u64::MAX] {
        let (_, file) = CodeMap::create(7, 4096).unwrap();
        file.write_all_at(&u64::to_ne_bytes(ram_size), 8).unwrap();
        assert!(CodeMap::open(file).is_err(), "{ram_size}");
    }
}

#[test]
fn maps_wait_in_the_mailbox_until_they_are_taken() {
    let folder = tempfile::tempdir().unwrap();
    let adapter = folder.path().join("nic_0.sock");
    let mailbox = Mailbox::bind(&adapter).unwrap();
    send(&adapter, &CodeMap::create(7, 4096).unwrap().1).unwrap();
    send(&adapter, &tempfile::tempfile().unwrap()).unwrap();
    send(&adapter, &CodeMap::create(8, 4096).unwrap().1).unwrap();
    let inodes = mailbox.take().map(|map| Some(map.ok()?.ram_inode()));
    assert_eq!(inodes.collect::<Vec<_>>(), [Some(7), None, Some(8)]);
    drop(mailbox);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
