# shellcheck shell=bash
# A host finds the disks that it knew, when the target starts from stored state or nvmetcli's file.
SAVED=$PWD/nvmetcli.json
source nvmet.sh
modprobe nvme-tcp

NQN=nqn.2016-06.io.spdk:stored LATE=10.0.9.1

# What a host knows the disks of $controller by, and how it divides them.
describe() { # ID...
	local id
	(cd "/sys/class/nvme/$controller" && grep . subsysnqn serial model)
	for id; do
		eventually find_namespace "$id"
		(cd "/sys/block/${namespace##*/}" && grep . nsid uuid wwid size queue/logical_block_size)
	done
}
missing() { rpc ripstop_get_missing | jq -r '.[] | "\(.name): \(.reason)"'; }
lacks_nothing() { [[ -z $(missing) ]]; }

step "state that calls made"
ip address add $LATE/32 dev lo
truncate -s 16M stored.img
serve_calls --state state
calls <<-END
	nvmf_create_transport -t tcp
	bdev_aio_create $PWD/stored.img File 512
	bdev_null_create Null 8 4096
	nvmf_create_subsystem $NQN --allow-any-host
	nvmf_subsystem_add_ns $NQN File
	nvmf_subsystem_add_listener $NQN -t tcp -a 127.0.0.1 -s 4420
	nvmf_subsystem_add_listener $NQN -t tcp -a $LATE -s 4420
END
connect 127.0.0.1 4420 $NQN --reconnect-delay 1
write_block 0 before-the-crash
start_load 8m --offset=8m
calls <<<"nvmf_subsystem_add_ns $NQN Null --nsid 5"
before=$(describe 1 5)

step "kill -9, and a start while one address is gone"
kill -KILL "$server"
not wait "$server" 2>/dev/null
ip address delete $LATE/32 dev lo
serve_calls --state state
eventually has_reconnected 1
await_progress
stop_load
disconnect
connect 127.0.0.1 4420 $NQN
same "$(describe 1 5)" "$before"
disconnect

step "the address is served once it is there"
prints "$LATE:4420" -- missing
prints "$LATE:4420" -- cat serve.log
ip address add $LATE/32 dev lo
eventually lacks_nothing
connect $LATE 4420 $NQN
same "$(read_block 0)" before-the-crash
disconnect
stop_server

# nvmetcli saved its file from this kernel's target, set up as follows.
step "the kernel's target exports a file and a block device"
truncate -s 32M disk.img
configure "hosts/${HOST}1"
configure subsystems/old-disks attr_serial=5d1c44e084123fcf
ln -s "$NVMET/hosts/${HOST}1" "$NVMET/subsystems/old-disks/allowed_hosts/"
configure subsystems/old-disks/namespaces/1 device_path="$PWD/disk.img" \
	device_uuid=6f1a2b3c-0000-4000-8000-000000000001 enable=1
add_namespace old-disks 7 loop.img 8M 512 device_uuid=6f1a2b3c-0000-4000-8000-000000000007
add_port 4420
offer 4420 old-disks
be_host 1
connect 127.0.0.1 4420 old-disks "${as[@]}"

# A partition table counts in blocks, so another block size would move the partition.
same "$(blockdev --getss "$disk")" 4096
{
	head -c 446 /dev/zero
	printf '\0\0\0\0\x83\0\0\0\0\x01\0\0\0\x10\0\0' # 4,096 blocks from block 256
	head -c 48 /dev/zero
	printf '\x55\xaa'
} | dd of="$disk" conv=fsync status=none
blockdev --rereadpt "$disk"
head -c 1M /dev/urandom >content
dd if=content of="${disk}p1" bs=1M oflag=direct status=none
before=$(describe 1 7)
disconnect
withdraw 4420 old-disks
for id in 1 7; do configure subsystems/old-disks/namespaces/$id enable=0; done

step "Ripstop takes over from nvmetcli's file"
serve_calls -c "$SAVED"
connect 127.0.0.1 4420 old-disks "${as[@]}"
same "$(describe 1 7)" "$before"
eventually test -b "${disk}p1"
same "$(blockdev --getsize64 "${disk}p1")" $((16 << 20))
cmp -n 1M content "${disk}p1"
disconnect
be_host 2
not nvme connect -t tcp -a 127.0.0.1 -s 4420 -n old-disks "${as[@]}"
prints "is not allowed, hostnqn: ${HOST}2" -- dmesg
stop_server
