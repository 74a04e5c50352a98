# shellcheck shell=bash
# The kernel's block devices and file systems under `ripstop serve`, working and failing.
source lib.sh
modprobe -a nvme-tcp dm-flakey ext4 sd_mod
mkdir mnt

# As nvme-cli prints them, with 0x4000 for Do Not Retry.
write_fault='Write Fault.*\(0x4280\)'
capacity_exceeded='Capacity Exceeded.*\(0x4081\)'

finish() { disconnect; stop_server; }

# Sets $identity to all the names by which a host knows the device.
identify() {
	serve_and_connect "$1"
	identity="$nqn $(controller_attribute serial) $(disk_attribute uuid) $(disk_attribute nguid)"
	finish
}

step "a block device keeps its block size"
loop=$(new_loop backing 32M --sector-size 4096)
serve_and_connect "$loop"
same "$(blockdev --getss --getsize64 "$disk" | xargs)" "4096 $((32 << 20))"

step "write zeroes and discard reach it, and touch nothing else"
head -c 4M /dev/urandom >expected
dd if=expected of="$disk" bs=1M oflag=direct status=none
nvme write-zeroes "$disk" --start-block 1 --block-count 1
dd if=/dev/zero of=expected bs=4k seek=1 count=2 conv=notrunc status=none
allocated=$(stat -c %b backing)
blkdiscard --force --offset 1M --length 2M "$disk"
dd if=/dev/zero of=expected bs=1M seek=1 count=2 conv=notrunc status=none
same $((allocated - $(stat -c %b backing))) 4096
cmp -n 4M expected backing

step "it has one writer"
fails_with 'mounted or in use' timeout 60 "$RIPSTOP" serve "$loop" --listen 127.0.0.1:0
fails_with 'in use' mkfs.ext4 -q "$loop"
finish

step "its identity follows it to another name"
identify "$loop"
first=$identity
losetup --detach "$loop"
other=$(new_loop other 8M)
loop=$(losetup --find --show --sector-size 4096 backing)
identify "$loop"
same "$identity" "$first"
identify "$other"
for name in $identity; do not grep -F "$name" <<<"$first"; done

step "a disk with a WWID keeps its identity when it is plugged in again"
modprobe scsi_debug
eventually test -b /dev/sda
identify /dev/sda
first=$identity
echo 1 >/sys/block/sda/device/delete
echo '- - -' >/sys/class/scsi_host/host0/scan
eventually test -b /dev/sda
identify /dev/sda
same "$identity" "$first"

step "a mounted device is refused"
mkfs.ext4 -q "$other"
mount "$other" mnt
fails_with "^ripstop: cannot open $other: it is mounted.*unmount it" timeout 60 "$RIPSTOP" serve "$other"

for engine in uring epoll; do
	step "a full file system fails the write and nothing else, with $engine"
	serve_and_connect mnt/$engine.img --size 64M --engine $engine
	id=$(controller_attribute cntlid)
	write_block 0 early
	fails_with 'No space left' dd if=/dev/zero of=mnt/filler bs=1k conv=fsync
	# The file system gives back what it had set aside for the first attempt.
	fails_with 'No space left' dd if=/dev/zero of=mnt/filler bs=1k oflag=append,direct conv=notrunc
	fails_with "$capacity_exceeded" nvme write "$disk" --start-block 8192 --block-count 511 \
		--data-size $((256 << 10)) --data expected
	same "$(read_block 0)" early
	rm mnt/filler
	sync -f mnt
	write_block 8192 late
	same "$(read_block 8192)" late
	same "$(controller_attribute state) $(controller_attribute cntlid)" "live $id"
	finish
done
umount mnt

step "a failed sync sticks until the file is opened again"
load_table() {
	dmsetup load flaky --table "0 65536 $*"
	dmsetup resume --noudevsync --nolockfs flaky
}
dmsetup create flaky --noudevsync --table "0 65536 linear $loop 0"
dmsetup mknodes
# With no journal to abort, the kernel reports the failure once and then forgets it. The file is
# buffered, because the sectors under it are larger than its blocks.
mkfs.ext4 -q -O ^has_journal /dev/mapper/flaky
mount -o errors=continue /dev/mapper/flaky mnt
dd if=/dev/zero of=mnt/disk.img bs=1M count=1 conv=fsync status=none
serve_and_connect mnt/disk.img
write_block 0 lost
load_table flakey "$loop" 0 0 1 1 error_writes
fails_with "$write_fault" nvme flush "$disk"
load_table linear "$loop" 0
for _ in 1 2; do fails_with "$write_fault" nvme flush "$disk"; done
fails_with "$write_fault" write_block 8 forced --force-unit-access
nvme reset "/dev/$controller"
fails_with "$write_fault" nvme flush "$disk"
disconnect
not stop_server
prints '^ripstop: cannot flush namespace 1' -- cat serve.log

serve_and_connect mnt/disk.img
write_block 0 kept
nvme flush "$disk"
finish
