# shellcheck shell=bash
# A file system and fio on a file that the Rust test serves, through resets and crashes.
source lib.sh
modprobe -a nvme-tcp ext4

connect "$OUTSIDE" "$PORT" "$NQN" --reconnect-delay 1
uuid=$(disk_attribute uuid)

step "ext4"
mkdir files mnt
for size in 1 511 4096 70000 1048577 5000000; do head -c $size /dev/urandom >files/$size; done
mkfs.ext4 -q "$disk" 32M
mount "$disk" mnt
cp -r files mnt/
fstrim mnt
umount mnt

step "load on the other half of the disk"
start_load 32m --offset=32m

for round in 1 2 3; do
	step "reset $round"
	before=$(controller_attribute cntlid)
	nvme reset "/dev/$controller"
	not test "$(controller_attribute cntlid)" = "$before"
	await_progress

	step "kill -9 and restart $round"
	pause crash
	eventually has_reconnected $round
	await_progress
done

stop_load
same "$(disk_attribute uuid)" "$uuid"

step "ext4 is whole"
disconnect
connect "$OUTSIDE" "$PORT" "$NQN"
e2fsck -fn "$disk"
mount "$disk" mnt
diff -r files mnt/files
umount mnt
disconnect
