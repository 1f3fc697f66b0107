# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=sh
#
# The part of share.rs that runs in the guest.

cd /share || exit
echo "owner $(stat -c %u mapped)"
./capitalise 0<>mapped

# Make a tree with another owner, a read-only file, a hard link, a symbolic link and old timestamps.
mkdir /tmp/tree
echo data >/tmp/tree/file
ln /tmp/tree/file /tmp/tree/twin
ln -s file /tmp/tree/link
chmod 444 /tmp/tree/file
touch -h -d @1000000000 /tmp/tree/file /tmp/tree/link
chown -hR 1234:5678 /tmp/tree
cp -a /tmp/tree copied
mkdir unpacked
tar -cC /tmp/tree . | tar -xC unpacked
for tree in copied unpacked; do
	echo "$tree $(stat -c '%a %Y %h' $tree/file) $(readlink $tree/link) $(stat -c %Y $tree/link) $(cat $tree/link)"
done

CLUE=in-core prlimit --core=unlimited sh -c 'kill -SEGV $$' || true

exec 3>lock
flock 3
flock --nonblock lock true || echo "second lock $?"
exec 3>&-
flock --nonblock lock true
echo "lock after release $?"
